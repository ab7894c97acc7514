from postroom_core.templates.store.brands import get_brand as get_brand  # moved
from postroom_core.templates.store.brands import list_brands as list_brands  # moved
from postroom_core.templates.store.brands import put_brand as put_brand  # moved
