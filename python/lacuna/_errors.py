"""What the package raises and warns of."""


class Error(Exception):
    """Lacuna could not do what was asked. The message names the cause."""


class OptionError(Error, ValueError):
    """Options that are out of range or contradict each other."""


class DataWarning(UserWarning):
    """Something in the rows was skipped or not recognised, or the model's quality is doubtful."""
