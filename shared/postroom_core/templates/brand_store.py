from postroom_core.templates.store.apply import put_brand as put_brand  # moved
from postroom_core.templates.store.queries import get_brand as get_brand  # moved
from postroom_core.templates.store.queries import list_brands as list_brands  # moved
