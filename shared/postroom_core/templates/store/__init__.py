"""Reads and writes templates, brands and tables in the database."""

from postroom_core.templates.store.versions import TemplateDetail as TemplateDetail  # moved
from postroom_core.templates.store.versions import TemplateError as TemplateError  # moved
from postroom_core.templates.store.versions import TemplateSummary as TemplateSummary  # moved
from postroom_core.templates.store.versions import VersionSummary as VersionSummary  # moved
from postroom_core.templates.store.versions import activate_version as activate_version  # moved
from postroom_core.templates.store.versions import approve_version as approve_version  # moved
from postroom_core.templates.store.versions import create_template as create_template  # moved
from postroom_core.templates.store.versions import get_classification as get_classification  # moved
from postroom_core.templates.store.versions import get_template as get_template  # moved
from postroom_core.templates.store.versions import get_version as get_version  # moved
from postroom_core.templates.store.versions import list_templates as list_templates  # moved
from postroom_core.templates.store.versions import loosened_by as loosened_by  # moved
from postroom_core.templates.store.versions import loosening_versions as loosening_versions  # moved
from postroom_core.templates.store.versions import retire_version as retire_version  # moved
from postroom_core.templates.store.versions import review_content as review_content  # moved
from postroom_core.templates.store.versions import save_draft as save_draft  # moved
from postroom_core.templates.store.versions import update_template as update_template  # moved
