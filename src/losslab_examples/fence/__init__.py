"""An MLP that sees a field only through a fence: why a validation set matters."""
