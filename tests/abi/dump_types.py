# SPDX-License-Identifier: BSD-2-Clause
"""Runs inside gdb, and prints the layouts and enumerators of the loaded object file."""
import re

import gdb

OURS = r"(?:_?ibv|rdma|verbs|anyverbs)_\w+|ib_addr|sockaddr_ib"
OUR_VALUES = "IBV_|RDMA_(CM|PS|OPTION|MC)_|ANYVERBS_"


def print_members(path, kind, base):
    for field in kind.fields():
        inner = field.type.strip_typedefs()
        name = f"{path}.{field.name}" if field.name else path
        offset = base + field.bitpos // 8
        if inner.code not in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION):
            print(f"member {name} at {offset}, {inner.sizeof} bytes")
        elif inner.tag:
            print(f"member {name} at {offset}")
        else:
            print_members(name, inner, offset)


listing = gdb.execute("info types", to_string=True)
for keyword, tag in set(re.findall(rf"\b(struct|union) ({OURS});", listing)):
    kind = gdb.lookup_type(f"{keyword} {tag}")
    print(f"size {tag} {kind.sizeof}")
    # This one grows at its start, so its offsets count from its end.
    print_members(tag, kind, -kind.sizeof if tag == "verbs_context" else 0)

# By symbol and not by type, which also finds those of enums without a name.
for symbol in gdb.lookup_static_symbol("IBV_QPS_RTS").symtab.static_block():
    if symbol.addr_class == gdb.SYMBOL_LOC_CONST and re.match(OUR_VALUES, symbol.name):
        print(f"value {symbol.name} {int(symbol.value())}")
