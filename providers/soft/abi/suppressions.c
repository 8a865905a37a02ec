// SPDX-License-Identifier: BSD-2-Clause
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "providers/soft/abi/suppressions.h"
#include "util/compiler.h"

#define BLANKS " \t"
#define SEPARATORS BLANKS ":="
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"
#define ANONYMOUS "(anonymous namespace)::"
#define ANY_RULE RULE_COUNT

enum scope {
	EVERYWHERE,
	FUNCTION,
	LIBRARY
};

struct suppression {
	unsigned int rule;
	enum scope scope;
	const char *pattern;
};

/* The file's text follows the entries, which point into it. */
struct suppressions {
	size_t count;
	struct suppression entries[];
};

static PRINTF(2, 3) bool refuse(struct anyverbs_text *problem, const char *format, ...)
{
	size_t used = strlen(problem->text);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(problem->text + used, sizeof(problem->text) - used, format, arguments);
	va_end(arguments);
	return false;
}

/* Ends the word at *@text, and moves to what follows it. */
static char *take_word(char **text)
{
	char *word = *text, *end = word + strcspn(word, SEPARATORS);

	*text = end + strspn(end, SEPARATORS);
	*end = '\0';
	return word;
}

static bool parse_rule(char *word, unsigned int *rule, struct anyverbs_text *problem)
{
	for (char *at = word; (at = strchr(at, '_'));)
		*at = '-';
	for (*rule = 0; *rule < RULE_COUNT; ++*rule)
		if (!strcasecmp(word, check_rules[*rule].name))
			return true;
	if (!strcmp(word, "*"))
		return true;
	refuse(problem, "\"%.60s\" is no rule; a line begins with * or one of", word);
	for (unsigned int i = 0; i < RULE_COUNT; i++)
		refuse(problem, "%s %s", i ? "," : "", check_rules[i].name);
	return false;
}

/* A pattern that no name can match would suppress nothing, and nobody would be told. */
static bool check_pattern(const struct suppression *entry, struct anyverbs_text *problem)
{
	const char *pattern = entry->pattern;
	/* A C++ name has blanks and commas only within brackets, or after "operator". */
	const char *stray = pattern + strcspn(pattern, BLANKS ",;\"'(</");

	if (!*pattern)
		return refuse(problem, "a pattern must follow \"%s\"",
			      entry->scope == FUNCTION ? "function" : "library");
	if (*stray && !strchr(entry->scope == FUNCTION ? "(<" : "/", *stray) &&
	    !strstr(pattern, "operator"))
		return refuse(problem,
			      "\"%.100s\" is not one name; give each a line, and begin a "
			      "comment with \" #\"",
			      pattern);
	for (const char *at = pattern; *at; at++)
		if (*at & 0x80 && !strchr(pattern, '/'))
			return refuse(problem,
				      "\"%.100s\" has a character that is not ASCII; write "
				      "* in its place",
				      pattern);
	return true;
}

static char *unquote(char *text)
{
	size_t length = strlen(text);

	if (length < 2 || !strchr("\"'", text[0]) || text[length - 1] != text[0])
		return text;
	text[length - 1] = '\0';
	return text + 1;
}

/* People write "main()", and a C function's name has no brackets. */
static char *drop_empty_brackets(char *pattern)
{
	char *brackets = strchr(pattern, '(');

	if (brackets && !strcmp(brackets, "()") && !strstr(pattern, "operator("))
		*brackets = '\0';
	return pattern;
}

static bool parse_entry(char *line, struct suppression *entry, struct anyverbs_text *problem)
{
	const char *word;

	*entry = (struct suppression){ .scope = EVERYWHERE };
	if (!parse_rule(take_word(&line), &entry->rule, problem))
		return false;
	if (!*line)
		return entry->rule != ANY_RULE ||
		       refuse(problem,
			      "* alone would suppress everything; add a function or library");
	word = take_word(&line);
	if (!strcasecmp(word, "function"))
		entry->scope = FUNCTION;
	else if (!strcasecmp(word, "library"))
		entry->scope = LIBRARY;
	else
		return refuse(problem,
			      "\"%.60s\" follows the rule; write \"function PATTERN\" or "
			      "\"library PATTERN\" there",
			      word);
	entry->pattern = drop_empty_brackets(unquote(line));
	return check_pattern(entry, problem);
}

/* Without its comment and the blanks around it. */
static char *trim(char *line)
{
	char *at;

	while ((at = strstr(line, NO_BREAK_SPACE))) {
		*at = ' ';
		memmove(at + 1, at + 2, strlen(at + 2) + 1);
	}
	/* Files that have been joined have one each. */
	if (!strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		line += strlen(BYTE_ORDER_MARK);
	for (at = line; *at && (*at != '#' || (at != line && !strchr(BLANKS, at[-1])));)
		at++;
	while (at != line && strchr(BLANKS, at[-1]))
		at--;
	*at = '\0';
	return line + strspn(line, BLANKS);
}

static bool parse(struct suppressions *suppressions, char *text, const char *path,
		  struct anyverbs_text *problem)
{
	for (unsigned int number = 1; *text; number++) {
		char *line = text, *end = text + strcspn(text, "\r\n");

		text = end + (!strncmp(end, "\r\n", 2) ? 2 : *end != '\0');
		*end = '\0';
		line = trim(line);
		if (!*line)
			continue;
		snprintf(problem->text, sizeof(problem->text), "%.300s, line %u: ", path, number);
		if (!parse_entry(line, &suppressions->entries[suppressions->count++], problem))
			return false;
	}
	return true;
}

static struct suppressions *read_from(int fd, const char *path, struct anyverbs_text *problem)
{
	struct suppressions *suppressions;
	struct stat status;
	size_t most;
	ssize_t size;
	char *text;

	if (fstat(fd, &status) || !S_ISREG(status.st_mode)) {
		refuse(problem, "every process reads it, so it must be a regular file");
		return NULL;
	}
	if (status.st_size > SUPPRESSIONS_MAX_BYTES) {
		refuse(problem, "it has more than %d bytes", SUPPRESSIONS_MAX_BYTES);
		return NULL;
	}
	/* An entry takes a character and a line's end at the least. */
	most = status.st_size / 2 + 1;
	suppressions = calloc(1, sizeof(*suppressions) + most * sizeof(struct suppression) +
					 status.st_size + 1);
	text = suppressions ? (char *)&suppressions->entries[most] : NULL;
	size = text ? read(fd, text, status.st_size) : -1;
	if (size < 0)
		refuse(problem, "%s", strerror(errno));
	else if (memchr(text, '\0', size))
		refuse(problem, "it has a NUL byte, as UTF-16 does; save it as UTF-8");
	else if (parse(suppressions, text, path, problem))
		return suppressions;
	free(suppressions);
	return NULL;
}

struct suppressions *suppressions_read(const char *path, struct anyverbs_text *problem)
{
	struct suppressions *suppressions;
	int fd;

	snprintf(problem->text, sizeof(problem->text), "%.300s: ", path);
	fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd < 0) {
		refuse(problem, "%s", strerror(errno));
		return NULL;
	}
	suppressions = read_from(fd, path, problem);
	close(fd);
	return suppressions;
}

/* Whether all of @name matches, or what comes before any of its @ends. */
static bool matches_start(const char *pattern, const char *name, const char *ends)
{
	char start[sizeof(struct frame)];

	for (size_t length = 0; name[length++];) {
		if (name[length] && !strchr(ends, name[length]))
			continue;
		memcpy(start, name, length);
		start[length] = '\0';
		if (!strcmp(pattern, start) || !fnmatch(pattern, start, 0))
			return true;
	}
	return false;
}

/* As the source names it: the demangler adds anonymous namespaces, and a template's return type. */
static void name_as_written(char *to, const char *function)
{
	bool in_parameters = false;
	char *end = to;
	int depth = 0;

	while (*function) {
		if (!strncmp(function, ANONYMOUS, strlen(ANONYMOUS))) {
			function += strlen(ANONYMOUS);
			continue;
		}
		depth += (*function == '<') - (*function == '>');
		in_parameters |= *function == '(' && !depth;
		*end++ = *function;
		if (*function++ == ' ' && !depth && !in_parameters)
			end = to;
	}
	*end = '\0';
}

static bool matches_function(const char *pattern, const struct frame *frame)
{
	char written[sizeof(frame->function)];

	name_as_written(written, frame->function);
	return matches_start(pattern, frame->function, "(<[") ||
	       matches_start(pattern, written, "(<[");
}

/* A pattern may leave out a function's parameters, or a library's folder and version. */
static bool matches_frame(const struct suppression *entry, const struct frame *frame)
{
	const char *slash = strrchr(frame->object, '/');

	if (entry->scope == FUNCTION)
		return matches_function(entry->pattern, frame);
	return matches_start(entry->pattern,
			     slash && !strchr(entry->pattern, '/') ? slash + 1 : frame->object,
			     ".");
}

static bool matches(const struct suppression *entry, const struct recorded_stacks *stacks)
{
	for (int i = 0; i < FINDING_STACKS; i++)
		for (uint32_t j = 0; j < stacks->stack[i].frames.count; j++)
			if (matches_frame(entry, &stacks->stack[i].frames.frame[j]))
				return true;
	return false;
}

bool suppressions_match(const struct suppressions *suppressions, enum check_rule rule,
			const struct recorded_stacks *stacks)
{
	for (size_t i = 0; i < suppressions->count; i++) {
		const struct suppression *entry = &suppressions->entries[i];

		if ((entry->rule == rule || entry->rule == ANY_RULE) &&
		    (entry->scope == EVERYWHERE || matches(entry, stacks)))
			return true;
	}
	return false;
}
