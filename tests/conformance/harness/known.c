// SPDX-License-Identifier: BSD-2-Clause
/* Reads the lists of known differences; docs/conformance.md has the format. */
#include <fnmatch.h>

#include "runner.h"

#define BLANKS " \t\n"
#define LACKS (HARMS + 1)

static const char *const keywords[] = {
	[PASSES] = "passes",   [FAILS] = "fails", [VARIES] = "varies",
	[INEXACT] = "inexact", [HARMS] = "harms", [LACKS] = "lacks",
};

static char tags[16][64];
static size_t tag_count;

static struct entry {
	size_t keyword;
	char pattern[96];
} entries[512];
static size_t entry_count;

void known_add_tag(const char *tag)
{
	snprintf(tags[tag_count++], sizeof(tags[0]), "%s", tag);
}

static bool section_applies(char *header)
{
	for (char *word = strtok(header, "[]" BLANKS); word; word = strtok(NULL, "[]" BLANKS)) {
		bool found = false;

		for (size_t i = 0; i < tag_count; i++)
			found |= !fnmatch(word, tags[i], 0);
		if (!found)
			return false;
	}
	return true;
}

static bool parse_entry(char *line, bool applies)
{
	const char *word = strtok(line, BLANKS);
	size_t keyword = 0;

	if (!word)
		return true;
	while (strcmp(word, keywords[keyword]) != 0)
		if (++keyword == ARRAY_SIZE(keywords))
			return false;
	while (applies && (word = strtok(NULL, BLANKS))) {
		if (entry_count == ARRAY_SIZE(entries))
			return false;
		entries[entry_count].keyword = keyword;
		snprintf(entries[entry_count++].pattern, sizeof(entries[0].pattern), "%s", word);
	}
	return true;
}

bool known_load(const char *path)
{
	FILE *file = fopen(path, "re");
	bool applies = true, valid = true;
	char line[512];

	if (!file) {
		perror(path);
		return false;
	}
	for (int number = 1; valid && fgets(line, sizeof(line), file); number++) {
		line[strcspn(line, "#")] = '\0';
		if (line[0] == '[')
			applies = section_applies(line);
		else
			valid = parse_entry(line, applies);
		if (!valid)
			fprintf(stderr, "%s:%d: unknown keyword, or too many entries\n", path,
				number);
	}
	fclose(file);
	return valid;
}

enum expectation known_expectation(const char *name)
{
	for (size_t i = entry_count; i--;)
		if (entries[i].keyword != LACKS && !fnmatch(entries[i].pattern, name, 0))
			return entries[i].keyword;
	return PASSES;
}

bool known_to_lack(const char *capability)
{
	for (size_t i = 0; i < entry_count; i++)
		if (entries[i].keyword == LACKS && !strcmp(entries[i].pattern, capability))
			return true;
	return false;
}
