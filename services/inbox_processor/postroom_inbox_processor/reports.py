from postroom_inbox_processor.entry import Entry as Entry  # moved
from postroom_inbox_processor.entry import read_reports as read_reports  # moved
