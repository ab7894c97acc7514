"""File name extensions and their media types."""

import mimetypes

# Without the machine's own mime.types, so that every replica guesses alike.
KNOWN_TYPES = mimetypes.MimeTypes(filenames=())
