class InputError(Exception):
    """Something the user can cure. The message names the file or setting and the cure, and is shown as it is."""
