from postroom_core.templates.store.apply import AUTHOR as AUTHOR  # moved
from postroom_core.templates.store.apply import apply_templates as apply_templates  # moved
