// SPDX-License-Identifier: BSD-2-Clause
#include <errno.h>
#include <stdio.h>

#include <infiniband/provider.h>

#include "providers/soft/abi/like.h"
#include "providers/soft/hca/like.h"
#include "providers/soft/hca/imitate.h"
#include "providers/soft/os/setting.h"
#include "util/compiler.h"

/* The files of cards/, as arrays. */
#include "card_texts.h"

#define SEVERAL_COMP_VECTORS 8

/* Profiles point into all of this, so once it is whole it lasts. */
static struct {
	char *file;
	struct descriptions cards[CARDS];
	struct descriptions given;
	struct profile *profiles;
} known;

static int read_count(unsigned int *count)
{
	const char *text = like_setting(DEVICES_VARIABLE);
	char *end;
	long value = text ? strtol(text, &end, 10) : 0;

	if (text && (!is_blank(end) || value < 1 || value > MAX_DEVICES))
		return anyverbs_fail(EINVAL, "%s is \"%.40s\", but must be a number from 1 to %d",
				     DEVICES_VARIABLE, text, MAX_DEVICES);
	*count = value;
	return 0;
}

static int read_descriptions(const char *like)
{
	static const char *const texts[CARDS] = { card_connectx_roce, card_connectx_ib, card_e810 };
	enum card card = card_named(like);
	int error = 0;

	for (enum card i = 0; i < CARDS && !error; i++)
		error = devinfo_parse(card_name(i), texts[i], strlen(texts[i]), &known.cards[i]);
	if (error)
		return error;
	if (card < CARDS)
		return devinfo_parse(card_name(card), texts[card], strlen(texts[card]),
				     &known.given);
	known.file = strdup(is_like_text(like) ? LIKE_VARIABLE : like);
	if (!known.file)
		return anyverbs_fail(ENOMEM, "no memory for the devices");
	if (is_like_text(like))
		return devinfo_parse(known.file, like, strlen(like), &known.given);
	error = devinfo_read(known.file, &known.given);
	if (error == -ENOENT)
		return anyverbs_fail(ENOENT, "there is no file %.300s; the built-in cards are %s",
				     like, CARD_NAMES);
	return error;
}

static bool is_taken(const char *name, unsigned int count)
{
	while (count--)
		if (!strcmp(known.profiles[count].name, name))
			return true;
	return false;
}

/* Gives a copy the next free number: mlx5_1 after mlx5_0, and ibp6s1 after ibp6s0. */
static void rename_copy(struct profile *copy, unsigned int index)
{
	size_t stem = strlen(copy->name);
	unsigned int number = 0;

	while (stem && copy->name[stem - 1] >= '0' && copy->name[stem - 1] <= '9')
		stem--;
	stem = min(stem, sizeof(copy->name) - sizeof("64"));
	do
		snprintf(copy->name + stem, sizeof(copy->name) - stem, "%u", number++);
	while (is_taken(copy->name, index));
}

static int make_profiles(const char *like, unsigned int count)
{
	struct shortfall shortfall = { 0 };
	unsigned int originals;
	bool telling;
	int error = setting_switch(LIKE_NOTICE_VARIABLE, &telling);

	error = error ?: like ? read_descriptions(like) : 0;
	if (error)
		return error;
	originals = max(known.given.count, 1);
	count = count ?: originals;
	known.profiles = calloc(count, sizeof(*known.profiles));
	if (!known.profiles)
		return anyverbs_fail(ENOMEM, "no memory for the devices");
	for (unsigned int i = 0; i < count; i++) {
		struct profile *profile = &known.profiles[i];

		if (i >= originals) {
			*profile = known.profiles[i % originals];
			rename_copy(profile, i);
		} else {
			*profile = soft0_profile;
			profile->comp_vectors = SEVERAL_COMP_VECTORS;
			if (like)
				imitate(profile, &known.given.devices[i], known.cards, known.file,
					&shortfall);
		}
		profile->index = i;
		profile->count = count;
	}
	if (telling && shortfall.text.text[0])
		anyverbs_log_unasked("%.200s asks for more than a software device has, and gets %s",
				     known.file, shortfall.text.text);
	return 0;
}

static void forget(void)
{
	for (enum card card = 0; card < CARDS; card++)
		free(known.cards[card].devices);
	free(known.given.devices);
	free(known.file);
	memset(&known, 0, sizeof(known));
}

int profiles_get(const struct profile **profiles)
{
	const char *like = like_setting(LIKE_VARIABLE);
	unsigned int count = 0;
	int error = read_count(&count);

	if (!error && !known.profiles && (like || count)) {
		error = make_profiles(like, count);
		if (error)
			forget();
	}
	*profiles = known.profiles ?: &soft0_profile;
	return error;
}

struct anyverbs_text profile_cite(const struct profile *profile, const char *key, unsigned int port)
{
	enum field_id id = field_find(key);
	struct anyverbs_text text = { "" };
	const struct value *value;

	if (!profile->description || id == FIELDS || port > MAX_PORTS)
		return text;
	value = &profile->description->values[fields[id].of_port ? port : 0][id];
	if (value->file)
		snprintf(text.text, sizeof(text.text), " (%s, at line %u of %.300s)", key,
			 value->line, value->file);
	return text;
}
