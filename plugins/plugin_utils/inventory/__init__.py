"""A host as its inventory describes it, for a play and for the command line alike."""
