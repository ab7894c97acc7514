from postroom_core.templates.models import StoredTemplate as StoredTemplate  # moved
from postroom_core.templates.models import TemplateContext as TemplateContext  # moved
from postroom_core.templates.store.queries import load_context as load_context  # moved
from postroom_core.templates.store.queries import load_tables as load_tables  # moved
from postroom_core.templates.store.queries import load_templates as load_templates  # moved
from postroom_core.templates.store.queries import load_versions as load_versions  # moved
