from postroom_schema.tables.email import email_attachment as email_attachment  # moved
from postroom_schema.tables.email import email_attachment_object as email_attachment_object  # moved
