"""The one error that users see."""


class KittiCarlaError(Exception):
    """A failure the user can act on. The message names the cause and the cure."""
