"""Reads and writes templates, brands and tables in the database."""

from postroom_core.templates.models import MAX_SOURCE_LENGTH as MAX_SOURCE_LENGTH  # moved
from postroom_core.templates.models import MAX_SUBJECT_LENGTH as MAX_SUBJECT_LENGTH  # moved
from postroom_core.templates.models import NO_LOCALE as NO_LOCALE  # moved
from postroom_core.templates.models import EditPermission as EditPermission  # moved
from postroom_core.templates.models import Template as Template  # moved
from postroom_core.templates.models import TemplateKind as TemplateKind  # moved
from postroom_core.templates.models import TemplateName as TemplateName  # moved
from postroom_core.templates.models import TemplateSource as TemplateSource  # moved
from postroom_core.templates.models import Version as Version  # moved
from postroom_core.templates.models import VersionStatus as VersionStatus  # moved
