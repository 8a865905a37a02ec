// SPDX-License-Identifier: BSD-2-Clause
/* Functions, files and lines, through libdw. */
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#include "describe.h"

struct symbols {
	Dwfl *session;
	Dwfl_Module *module;
};

/*
 * Looks where a distribution puts separate debugging information. libdw's standard search would
 * go on to ask DEBUGINFOD_URLS, while the program waits.
 */
static const Dwfl_Callbacks callbacks = {
	.find_debuginfo = dwfl_build_id_find_debuginfo,
	.section_address = dwfl_offline_section_address,
};

struct symbols *symbols_open(const char *object)
{
	struct symbols *symbols = calloc(1, sizeof(*symbols));
	int fd;

	if (!symbols)
		return NULL;
	symbols->session = dwfl_begin(&callbacks);
	fd = open(object, O_RDONLY | O_CLOEXEC);
	/* With no bias, an address is its offset from where the file was loaded. */
	if (symbols->session && fd >= 0)
		symbols->module = dwfl_report_elf(symbols->session, object, object, fd, 0, true);
	if (!symbols->module) {
		if (fd >= 0)
			close(fd);
		symbols_close(symbols);
		return NULL;
	}
	dwfl_report_end(symbols->session, NULL, NULL);
	return symbols;
}

void symbols_close(struct symbols *symbols)
{
	dwfl_end(symbols->session);
	free(symbols);
}

/* clang writes no .debug_aranges, which is all that libdw's own search uses before 0.191. */
static Dwarf_Die *find_unit(Dwfl_Module *module, Dwarf_Addr address, Dwarf_Addr *bias)
{
	Dwarf_Die *unit = dwfl_module_addrdie(module, address, bias);

	if (unit && dwarf_haspc(unit, address - *bias) > 0)
		return unit;
	for (unit = NULL; (unit = dwfl_module_nextcu(module, unit, bias));)
		if (dwarf_haspc(unit, address - *bias) > 0)
			break;
	return unit;
}

static const char *text_of(Dwarf_Die *die, unsigned int name)
{
	Dwarf_Attribute attribute;

	return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static Dwarf_Word number_of(Dwarf_Die *die, unsigned int name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word number;

	return dwarf_formudata(dwarf_attr(die, name, &attribute), &number) ? 0 : number;
}

/* A place in the source, and the call that it is being described for. */
struct place {
	const struct return_address *address;
	struct frames *frames;
	Dwarf_Die *unit;
	Dwarf_Addr pc;
	const char *file;
	int line;
};

/* Adds a frame for each call that is inlined below @parent, and moves @place to the outermost. */
static bool add_inlined(Dwarf_Die *parent, struct place *place)
{
	Dwarf_Files *files;
	Dwarf_Die die;

	for (int end = dwarf_child(parent, &die); !end; end = dwarf_siblingof(&die, &die)) {
		if (dwarf_haspc(&die, place->pc) <= 0) {
			if (dwarf_tag(&die) == DW_TAG_namespace && add_inlined(&die, place))
				return true;
			continue;
		}
		add_inlined(&die, place);
		if (dwarf_tag(&die) != DW_TAG_inlined_subroutine)
			return true;
		frames_add(place->frames, place->address,
			   text_of(&die, DW_AT_linkage_name) ?: text_of(&die, DW_AT_name),
			   place->file, place->line);
		place->file = dwarf_getsrcfiles(place->unit, &files, NULL)
				      ? NULL
				      : dwarf_filesrc(files, number_of(&die, DW_AT_call_file), NULL,
						      NULL);
		place->line = (int)number_of(&die, DW_AT_call_line);
		return true;
	}
	return false;
}

void symbols_describe(struct symbols *symbols, const struct return_address *address,
		      struct frames *frames)
{
	/* The address itself may belong to the line after the call. */
	Dwarf_Addr call = address->offset - 1, bias = 0;
	struct place place = { address,	    frames, find_unit(symbols->module, call, &bias),
			       call - bias, NULL,   0 };
	const char *function;
	GElf_Off within;
	GElf_Sym symbol;

	if (place.unit) {
		Dwarf_Line *line = dwarf_getsrc_die(place.unit, place.pc);

		if (line && !dwarf_lineno(line, &place.line))
			place.file = dwarf_linesrc(line, NULL, NULL);
		add_inlined(place.unit, &place);
	}
	function = dwfl_module_addrinfo(symbols->module, call, &within, &symbol, NULL, NULL, NULL);
	/* In a stripped file, the nearest symbol may be another function's. */
	frames_add(frames, address, function && within < symbol.st_size ? function : NULL,
		   place.file, place.line);
}
