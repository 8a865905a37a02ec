/* SPDX-License-Identifier: BSD-2-Clause */
#include <fcntl.h>
#include <sys/mman.h>

#include "providers/soft/abi/progress.h"

#include "dynamic.h"
#include "static_tls.h"

#define TUNABLE "glibc.rtld.optional_static_tls="
#define TUNABLE_DEFAULT 512
/* glibc reads every entry of this name, and passes over a tunable that it does not know. */
#define OWN_ENTRY "GLIBC_TUNABLES=anyverbs.restarted=1:" TUNABLE
/* What libraries may take of glibc's reserve: its addition for auditing, and the default. */
#define SPARE_BYTES (288 + TUNABLE_DEFAULT)
/* The kernel's limit for the arguments and environment of a program. */
#define MAX_ARGUMENT_BYTES (6L << 20)

#ifdef __x86_64__
#define STATIC_TLS_RELOCATION R_X86_64_TPOFF64
#else
#define STATIC_TLS_RELOCATION R_AARCH64_TLS_TPREL
#endif

static uint64_t users_value = TUNABLE_DEFAULT, added;

void static_tls_begin(void)
{
	for (char **entry = environment; *entry; entry++) {
		const char *text = after(*entry, OWN_ENTRY);

		/* Each thread's stack pays for the room, so the program's children get none. */
		if (text && !entry[1]) {
			added = take_decimal(&text) - users_value;
			*entry = NULL;
			return;
		}
		for (text = after(*entry, "GLIBC_TUNABLES="); text && *text; text++) {
			const char *value = after(text, TUNABLE);

			if (value)
				users_value = take_decimal(&value);
		}
	}
}

/* From the file, since nothing says where an object's headers are in memory. */
static uint64_t tls_bytes(const struct link_map *object)
{
	static union {
		ElfW(Ehdr) header;
		ElfW(Phdr) segments[32];
	} file;
	long fd = SYSCALL(openat, AT_FDCWD, object->l_name, O_RDONLY | O_CLOEXEC), size;
	uint64_t bytes = 0;

	if (fd < 0)
		return 0;
	size = SYSCALL(pread64, fd, &file, sizeof(file.header), 0);
	if (size == sizeof(file.header))
		size = SYSCALL(pread64, fd, &file,
			       min(file.header.e_phnum * sizeof(file.segments[0]), sizeof(file)),
			       file.header.e_phoff);
	SYSCALL(close, fd);
	for (long i = 0; i < size / (long)sizeof(file.segments[0]); i++)
		if (file.segments[i].p_type == PT_TLS)
			bytes = file.segments[i].p_memsz + file.segments[i].p_align;
	return bytes;
}

enum static_use {
	USES_OWN = 1,
	USES_OTHERS = 2, /* but for the C library's, which is static anyway */
};

static unsigned int static_use(const struct link_map *object)
{
	const ElfW(Rela) *relocations = dynamic_pointer(object, DT_RELA);
	const ElfW(Sym) *symbols = dynamic_pointer(object, DT_SYMTAB);
	const char *strings = dynamic_pointer(object, DT_STRTAB);
	size_t count = dynamic_value(object, DT_RELASZ) / sizeof(*relocations);
	unsigned int use = 0;

	for (size_t i = dynamic_value(object, DT_RELACOUNT); i < count; i++) {
		const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
		const char *name;

		if (ELF64_R_TYPE(relocations[i].r_info) != STATIC_TLS_RELOCATION)
			continue;
		name = strings + symbol->st_name;
		if (symbol == symbols || symbol->st_shndx != SHN_UNDEF)
			use |= USES_OWN;
		else if (!equal(name, "errno") && !equal(name, "__h_errno") &&
			 !equal(name, "__resp"))
			use |= USES_OTHERS;
	}
	return use;
}

static char *put_decimal(char *end, uint64_t number)
{
	*end = '\0';
	do
		*--end = (char)('0' + number % 10);
	while (number /= 10);
	return end;
}

/* The loader shifts the arguments when it is itself the program, so they come from the kernel. */
static char **read_arguments(char *text, char **list)
{
	long fd = SYSCALL(openat, AT_FDCWD, "/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
	long size = 0, count;

	while ((count = SYSCALL(read, fd, text + size, MAX_ARGUMENT_BYTES - size)) > 0)
		size += count;
	SYSCALL(close, fd);
	for (long i = 0; i < size; i++)
		if (!i || !text[i - 1])
			*list++ = text + i;
	return list;
}

/* If this returns, the loader says what it lacks. */
static void restart(uint64_t more)
{
	static char entry[sizeof(OWN_ENTRY) + 20], digits[21], program[PATH_MAX];
	const char *called = (const char *)auxiliary_value(AT_EXECFN);
	const long size = 3 * MAX_ARGUMENT_BYTES;
	long memory = SYSCALL(mmap, NULL, size, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
	char **arguments = (char **)(memory + MAX_ARGUMENT_BYTES), **variables, **end;

	if (memory < 0)
		return;
	variables = end = read_arguments((char *)memory, arguments) + 1;
	for (char **old = environment; *old; old++)
		*end++ = *old;
	*end = entry;
	entry[0] = '\0';
	append(entry, sizeof(entry), OWN_ENTRY);
	append(entry, sizeof(entry), put_decimal(digits + 20, users_value + more));
	program_path(program);
	/* The process keeps its name, unless that is a script's. */
	SYSCALL(execve, is_same_file(called, program) ? called : program, arguments, variables);
	SYSCALL(munmap, memory, size);
}

void static_tls_add(const struct link_map *object)
{
	static uint64_t all_bytes, static_bytes;
	static unsigned int all_uses;
	/* The loader has counted the program's own. */
	uint64_t bytes = object->l_prev ? tls_bytes(object) : 0, needed;
	unsigned int use = static_use(object);

	all_uses |= use;
	all_bytes += bytes;
	static_bytes += use & USES_OWN ? bytes : 0;
	needed = all_uses & USES_OTHERS ? all_bytes : static_bytes;
	/* valgrind would let go of a program that executes another. */
	if (needed > added + SPARE_BYTES && !contains(variable("LD_PRELOAD="), "/vgpreload_core"))
		restart(needed);
}
