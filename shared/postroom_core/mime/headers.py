from postroom.headers import LITERAL_HEADERS as LITERAL_HEADERS  # moved
from postroom.headers import MAX_WORD_LENGTH as MAX_WORD_LENGTH  # moved
from postroom.headers import header_problems as header_problems  # moved
