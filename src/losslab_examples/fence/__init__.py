"""The fence example: an MLP trained on strips of a 2-D function shows why validation matters."""
