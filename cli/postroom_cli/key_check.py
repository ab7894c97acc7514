from postroom_core.storage.key_check import WRONG_KEYS as WRONG_KEYS  # moved
from postroom_core.storage.key_check import sample_newest as sample_newest  # moved
from postroom_core.storage.key_check import sample_oldest as sample_oldest  # moved
