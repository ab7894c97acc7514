"""Operations on partials. Only `postroom apply` writes them."""

from postroom_core.access.callers import Permission
from postroom_core.admin.operation import Reach, reads
from postroom_core.templates.store.partials import get_partial, list_partials

list_all = reads(list_partials, Permission.VIEW, to="look at partials", reach=Reach.SHARED)
get = reads(get_partial, Permission.VIEW, to="look at partials", reach=Reach.SHARED)
