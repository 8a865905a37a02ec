/* SPDX-License-Identifier: BSD-2-Clause */
/* The settings that say which software devices there are. See docs/devices.md. */
#ifndef SOFT_ABI_LIKE_H
#define SOFT_ABI_LIKE_H

#include <string.h>
#include <strings.h>

#include "util/like_setting.h"

#define CARD_NAMES "connectx-roce, connectx-ib and e810"

enum card {
	CARD_CONNECTX_ROCE,
	CARD_CONNECTX_IB,
	CARD_E810,
	CARDS
};

static inline const char *card_name(enum card card)
{
	static const char *const names[CARDS] = { "connectx-roce", "connectx-ib", "e810" };

	return names[card];
}

/* Returns CARDS for a file's path, or its text. */
static inline enum card card_named(const char *text)
{
	enum card card;

	text += strspn(text, BLANKS);
	for (card = 0; card < CARDS; card++) {
		size_t length = strlen(card_name(card));

		if (!strncasecmp(text, card_name(card), length) && is_blank(text + length))
			break;
	}
	return card;
}

/* Whether a setting that names no card is the output of ibv_devinfo itself, and no path. */
static inline bool is_like_text(const char *like)
{
	return strchr(like, '\n');
}

#endif
