from postroom_core.templates.store.file_entries import TemplateSections as TemplateSections  # moved
