// SPDX-License-Identifier: BSD-2-Clause
/*
 * Indentation is often lost, and nesting differs between releases, so only the order of lines
 * counts: a line belongs to the last hca_id and port. Lines that we do not know are passed over.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include <infiniband/provider.h>

#include "providers/soft/hca/devinfo.h"
#include "util/compiler.h"
#include "util/descriptor.h"

#define MAX_FILE_SIZE (1 << 20)
/* What is past this in a line can only be a comment. */
#define LINE_SIZE 256
#define DIGITS "0123456789"

struct listed_gid {
	unsigned long next; /* its index and 1, or 0 for none */
	struct in6_addr address;
	bool v1;
};

struct reader {
	const char *file;
	unsigned int line;
	struct descriptions *result;
	struct description *device; /* NULL outside the output of ibv_devinfo */
	unsigned int port;	    /* 0 before the device's first */
	enum field_id list;	    /* whose words the lines are, or FIELDS */
	bool in_tag_matching;	    /* which has a max_sge of its own */
	struct listed_gid last_gid;
	bool has_values;
};

#define REFUSE(reader, format, ...)                                                       \
	anyverbs_fail(EINVAL, "%.300s, line %u: " format, (reader)->file, (reader)->line, \
		      __VA_ARGS__)

static bool begins_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

static bool is_at(const char *at, const char *end, const char *bytes)
{
	return (size_t)(end - at) >= strlen(bytes) && !memcmp(at, bytes, strlen(bytes));
}

/* The length of the white space at @at: also what browsers make of it, and byte order marks. */
static size_t space_at(const char *at, const char *end)
{
	static const char *const spaces[] = {
		" ",	    "\t",	"\xc2\xa0", "&nbsp;",	    "\xef\xbb\xbf",
		"\xff\xfe", "\xfe\xff", "\x1a",	    "\xe2\x80\x8b", "\xe3\x80\x80",
	};

	for (size_t i = 0; i < ARRAY_SIZE(spaces); i++)
		if (*at == *spaces[i] && is_at(at, end, spaces[i]))
			return strlen(spaces[i]);
	return 0;
}

/* The length of a terminal's colour code at @at, such as grep puts round a match. */
static size_t colour_at(const char *at, const char *end)
{
	const char *last = at + 2;

	if (!is_at(at, end, "\033["))
		return 0;
	while (last < end && ((*last >= '0' && *last <= '9') || *last == ';'))
		last++;
	return last < end && (*last == 'm' || *last == 'K') ? last + 1 - at : 0;
}

/* The length of Markdown's emphasis at @at, or of its escape for an underscore. */
static size_t markup_at(const char *at, const char *end)
{
	return *at == '*' || *at == '`' || is_at(at, end, "\\_");
}

/* Copies a line with single spaces, and without its quoting. Returns where the next begins. */
static const char *take_line(const char *at, const char *end, char line[LINE_SIZE])
{
	size_t length = 0;

	while (at < end && *at != '\n' && *at != '\r') {
		size_t space = space_at(at, end), hidden = colour_at(at, end) ?: markup_at(at, end);
		char next = (char)(space ? ' ' : *at);

		at += space ?: hidden ?: 1;
		/* Without its NULs, UTF-16 is ASCII. */
		if (!next || hidden || length == LINE_SIZE - 1 ||
		    (length ? next == ' ' && line[length - 1] == ' ' : !!strchr(" >\"", next)))
			continue;
		line[length++] = next;
	}
	while (length && strchr(" \"", line[length - 1]))
		length--;
	line[length] = '\0';
	if (is_at(at, end, "\r\n"))
		return at + 2;
	if (end - at > 2 && !memcmp(at, "\r\0\n", 3))
		return at + 3;
	return at + (at < end);
}

static void to_lower_case(char *text)
{
	for (; *text; text++)
		if (*text >= 'A' && *text <= 'Z')
			*text |= 0x20;
}

/* A name becomes part of paths, and of what a terminal shows. */
static bool is_name(const char *name)
{
	for (const unsigned char *at = (const unsigned char *)name; *at; at++)
		if (*at <= ' ' || *at == '/' || *at == 0x7f || (*at == 0xc2 && at[1] < 0xa0))
			return false;
	return name[strspn(name, ".")] && strlen(name) < IBV_SYSFS_NAME_MAX;
}

/* A device that is shown twice, as without -v and then with it, is one device. */
static int begin_device(struct reader *reader, char *name)
{
	struct descriptions *result = reader->result;
	struct description *grown;

	if (strstr(name, " transport:"))
		return REFUSE(reader, "the line breaks are lost after %s", "hca_id");
	name[strcspn(name, " ")] = '\0';
	if (!is_name(name))
		return REFUSE(reader,
			      "hca_id must be a name of 1 to %d bytes, with no slash or control "
			      "character, and not only dots",
			      IBV_SYSFS_NAME_MAX - 1);
	reader->port = 0;
	reader->in_tag_matching = false;
	for (unsigned int i = 0; i < result->count; i++) {
		reader->device = &result->devices[i];
		if (!strcmp(reader->device->name, name))
			return 0;
	}
	if (result->count == MAX_DEVICES)
		return REFUSE(reader, "there may be at most %d devices", MAX_DEVICES);
	grown = reallocarray(result->devices, result->count + 1, sizeof(*grown));
	if (!grown)
		return anyverbs_fail(ENOMEM, "no memory for the devices");
	result->devices = grown;
	reader->device = memset(&grown[result->count++], 0, sizeof(*grown));
	memcpy(reader->device->name, name, strlen(name));
	return 0;
}

static int begin_port(struct reader *reader, const char *text)
{
	uint64_t number;

	if (!field_parse(&fields[FIELD_PORT_COUNT], text, &number) || number > UINT8_MAX)
		return REFUSE(reader, "port must be a number from 1 to %d", UINT8_MAX);
	reader->port = number;
	reader->device->last_port = max(reader->device->last_port, reader->port);
	reader->last_gid.next = 0;
	return 0;
}

/* The first line that gives a value counts. Returns whether this is it. */
static bool set_value(struct reader *reader, enum field_id id, uint64_t number)
{
	unsigned int row = fields[id].of_port ? max(reader->port, 1) : 0;

	if (row > MAX_PORTS || reader->device->values[row][id].file)
		return false;
	reader->device->values[row][id] = (struct value){ number, reader->file, reader->line };
	reader->has_values = true;
	return true;
}

/* A GID's address may be blanked, and its type absent. Any of the lines may have been left out. */
static void read_gid(struct reader *reader, unsigned long index, char *text)
{
	bool v1 = strstr(text, "roce v1"), v2 = strstr(text, "roce v2"), odd = index % 2, whole;
	struct listed_gid gid = { .next = index + 1, .v1 = v1 }, before = reader->last_gid;

	text[strcspn(text, ", ")] = '\0';
	whole = inet_pton(AF_INET6, text, &gid.address) == 1;
	reader->last_gid = gid;
	if (index == 0 && (whole || begins_with(text, "fe80")))
		set_value(reader, FIELD_GIDS_LINK_LOCAL_FIRST, begins_with(text, "fe80"));
	if (begins_with(text, "::ffff:") || begins_with(text, "0000:0000:0000:0000:0000:ffff:"))
		set_value(reader, FIELD_GIDS_FIRST_IPV4, index);
	if (odd ? v1 : v2)
		set_value(reader, FIELD_GIDS_PAIRED, false);
	if (!odd || before.next != index)
		return;
	if (before.v1 && v2)
		set_value(reader, FIELD_GIDS_PAIRED, true);
	else if (whole && !IN6_IS_ADDR_UNSPECIFIED(&before.address))
		set_value(reader, FIELD_GIDS_PAIRED,
			  IN6_ARE_ADDR_EQUAL(&gid.address, &before.address));
}

/* Blanked by whoever pasted it, or not known to ibv_devinfo itself. */
static bool is_withheld(const char *text)
{
	return !text[strspn(text, "-.x ")] || *text == '<' || begins_with(text, "\xe2\x80\xa6") ||
	       begins_with(text, "invalid") || begins_with(text, "unknown");
}

static int read_field(struct reader *reader, enum field_id id, const char *text,
		      const char *as_written)
{
	const struct field *field = &fields[id];
	uint64_t number;

	if ((id == FIELD_MAX_SGE && reader->in_tag_matching) ||
	    (id == FIELD_STATE && !reader->port && !begins_with(text, "port_")) ||
	    (field->syntax != SYNTAX_WORDS_BELOW && is_withheld(text)))
		return 0;
	if (!field_parse(field, text, &number))
		return REFUSE(reader, "%s is \"%.40s\", but must be %s", field->key, as_written,
			      field_expects(field));
	if (!number && field->zero_is_unreported)
		return 0;
	if (set_value(reader, id, number) && field->syntax == SYNTAX_WORDS_BELOW)
		reader->list = id;
	/* There is no line for device memory if there is none, and it would have come by now. */
	if (id == FIELD_COMP_VECTORS && reader->device->values[0][FIELD_CAPS_EX].file)
		set_value(reader, FIELD_DEVICE_MEMORY, 0);
	return 0;
}

static void read_words(struct reader *reader, const char *line)
{
	const struct word *word =
		reader->list < FIELDS ? field_word(&fields[reader->list], line) : NULL;

	if (word)
		reader->device->values[0][reader->list].number |= word->value;
	else if (begins_with(line, "completion_timestamp_mask not supported"))
		set_value(reader, FIELD_TIMESTAMPS, 0);
}

/* A prompt, or the heading of ibstat, ibstatus or ethtool, whose keys are much like ours. */
static bool begins_other_output(const char *line)
{
	const char *prompt = strstr(line, "$ ") ?: strstr(line, "# ");

	return begins_with(line, "$ ") || begins_with(line, "ca '") ||
	       begins_with(line, "infiniband device '") || begins_with(line, "settings for ") ||
	       (prompt && memchr(line, '@', prompt - line) && prompt[-1] != ' ');
}

static int read_line(struct reader *reader, char *as_written)
{
	char line[LINE_SIZE], *colon, *text;
	enum field_id id;

	memcpy(line, as_written, strlen(as_written) + 1);
	to_lower_case(line);
	if (begins_other_output(line) && !begins_with(line, "hca_id"))
		reader->device = NULL;
	colon = strchr(line, ':');
	if (!colon) {
		if (reader->device)
			read_words(reader, line);
		return 0;
	}
	reader->list = FIELDS;
	text = colon + 1 + (colon[1] == ' ');
	as_written += text - line;
	*(colon > line && colon[-1] == ' ' ? colon - 1 : colon) = '\0';
	if (!strcmp(line, "hca_id"))
		return begin_device(reader, as_written);
	if (!reader->device)
		return 0;
	if (!strcmp(line, "port"))
		return begin_port(reader, text);
	if (begins_with(line, "gid["))
		read_gid(reader, strtoul(line + strlen("gid["), NULL, 10), text);
	reader->in_tag_matching |= !strcmp(line, "max_num_tags") || !strcmp(line, "max_ops");
	id = field_find(line);
	return id < FIELDS ? read_field(reader, id, text, as_written) : 0;
}

/* What stands before the first hca_id, as pdsh, srun or a log puts it before each line. */
static bool find_label(const char *text, const char *end, char label[LINE_SIZE])
{
	char *key = NULL;

	while (!key && text < end) {
		text = take_line(text, end, label);
		key = strstr(label, "hca_id:");
	}
	if (!key || key == label)
		return false;
	key[key[-1] == ' ' ? -1 : 0] = '\0';
	return true;
}

static bool has_known_key(const char *line)
{
	char key[LINE_SIZE];

	snprintf(key, sizeof(key), "%.*s", (int)strcspn(line, ":"), line);
	return field_find(key) < FIELDS;
}

/*
 * A label such as "node1:" must match exactly, and nothing is left of other hosts' lines, which may
 * be mixed in. In any other label the numbers may differ, as times do.
 */
static char *skip_label(char *line, const char *label)
{
	const char *colon = strchr(label, ':');
	bool exact = colon && !colon[1];
	char *at = line;

	while (*label) {
		size_t digits = exact ? 0 : strspn(label, DIGITS);

		if (!digits && *at != *label)
			return exact && !has_known_key(line) ? line + strlen(line) : line;
		at += digits ? strspn(at, DIGITS) : 1;
		label += digits ?: 1;
	}
	return at + (*at == ' ');
}

static int read_lines(struct reader *reader, const char *text, const char *end, const char *label)
{
	char line[LINE_SIZE];
	int error;

	reader->line = 0;
	do {
		reader->line++;
		text = take_line(text, end, line);
		error = read_line(reader, skip_label(line, label));
	} while (!error && text < end);
	return error;
}

int devinfo_parse(const char *file, const char *text, size_t size, struct descriptions *result)
{
	struct reader reader = { .file = file, .result = result, .list = FIELDS };
	int error = read_lines(&reader, text, text + size, "");
	char label[LINE_SIZE];

	if (error || result->count)
		return error;
	if (find_label(text, text + size, label))
		error = read_lines(&reader, text, text + size, label);
	/* A name alone came from prose, or from lines whose labels are not alike. */
	if (error || reader.has_values)
		return error;
	return REFUSE(&reader, "the file ends with no device; each begins with a line such as %s",
		      "\"hca_id: mlx5_0\", as ibv_devinfo prints it");
}

static int fail_to_read(const char *file)
{
	return anyverbs_fail(errno, "cannot read %.300s: %m", file);
}

static int read_open_file(const char *file, int fd, struct descriptions *result)
{
	size_t size = 0;
	struct stat status;
	ssize_t count = 1;
	char *text;
	int error;

	if (fstat(fd, &status))
		return fail_to_read(file);
	if (!S_ISREG(status.st_mode))
		return anyverbs_fail(
			EINVAL,
			"%.300s must be a regular file, since each process reads it; only "
			"'anyverbs run --like' takes a pipe",
			file);
	if (status.st_size > MAX_FILE_SIZE)
		return anyverbs_fail(EINVAL, "%.300s is larger than the limit of 1 MiB", file);
	text = malloc(status.st_size + 1);
	if (!text)
		return anyverbs_fail(ENOMEM, "no memory for %.300s", file);
	while (size < (size_t)status.st_size &&
	       (count = read(fd, text + size, status.st_size - size)) > 0)
		size += count;
	error = count < 0 ? fail_to_read(file) : devinfo_parse(file, text, size, result);
	free(text);
	return error;
}

int devinfo_read(const char *file, struct descriptions *result)
{
	/* A FIFO must not make us wait. */
	int fd = open(file, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY), error;

	if (fd < 0)
		return fail_to_read(file);
	error = read_open_file(file, fd, result);
	close(fd);
	return error;
}
