/* SPDX-License-Identifier: BSD-2-Clause */
#include "dynamic.h"

/* Version tables link their entries by offset, and end with 0. */
static const void *linked(const void *entry, uint32_t offset)
{
	return offset ? (const char *)entry + offset : NULL;
}

uintptr_t dynamic_value(const struct link_map *object, long tag)
{
	for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == tag)
			return entry->d_un.d_val;
	return 0;
}

const void *dynamic_pointer(const struct link_map *object, long tag)
{
	uintptr_t address = dynamic_value(object, tag);

	/* The loader relocates some entries, and not others. */
	return (const void *)(address && address < object->l_addr ? address + object->l_addr
								  : address);
}

bool needs_version(const struct link_map *object, const char *file, const char *prefix)
{
	const char *strings = dynamic_pointer(object, DT_STRTAB);

	for (const ElfW(Verneed) *need = dynamic_pointer(object, DT_VERNEED); need;
	     need = linked(need, need->vn_next)) {
		if (!equal(strings + need->vn_file, file))
			continue;
		for (const ElfW(Vernaux) *version = linked(need, need->vn_aux); version;
		     version = linked(version, version->vna_next))
			if (after(strings + version->vna_name, prefix))
				return true;
	}
	return false;
}

bool defines_version(const struct link_map *object, const char *prefix)
{
	const char *strings = dynamic_pointer(object, DT_STRTAB);

	for (const ElfW(Verdef) *version = dynamic_pointer(object, DT_VERDEF); version;
	     version = linked(version, version->vd_next)) {
		const ElfW(Verdaux) *name = linked(version, version->vd_aux);

		if (name && after(strings + name->vda_name, prefix))
			return true;
	}
	return false;
}
