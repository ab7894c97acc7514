from postroom_core.admin.erasure.declared_rules import erase_users as erase_users  # moved
