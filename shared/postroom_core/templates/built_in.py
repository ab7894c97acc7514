from postroom_core.templates.models import SECURE_MESSAGE as SECURE_MESSAGE  # moved
from postroom_core.templates.models import SECURE_MESSAGE_CONTENT as SECURE_MESSAGE_CONTENT  # moved
