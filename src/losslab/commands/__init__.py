"""One module a verb. Each has `main(arguments)`, and imports torch only once it needs it."""

# Verb -> its arguments, and what it does
VERBS = {
    "train": ("[experiment=NAME] [KEY=VALUE...]", "train and test; -m sweeps"),
    "check": ("[--json] [train's arguments]", "look for causes of bad training"),
    "resume": ("RUN|SWEEP [KEY=VALUE...]", "continue a run or a sweep in its folder"),
    "evaluate": ("RUN [KEY=VALUE...]", "test metrics of the best checkpoint"),
    "predict": ("RUN FILE...", "predictions as CSV on standard output"),
    "export": ("RUN [--format pt2|onnx]", "save the model for use elsewhere"),
    "surface": ("RUN", "draw the loss around the best weights"),
    "report": ("PATH... [--json] [--out DIR]", "rank runs and read their curves"),
}
