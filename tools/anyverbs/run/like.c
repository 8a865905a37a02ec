/* SPDX-License-Identifier: BSD-2-Clause */
/* --like and --devices. The provider reads the file, here first, so that it complains only once. */
#include <err.h>
#include <limits.h>

#include "providers/soft/abi/like.h"
#include "tools/anyverbs/commands.h"
#include "util/lend_client.h"
#include "util/software_list.h"

#include "run.h"

void like_start(const char *like, const char *count)
{
	struct ibv_device **devices;
	char path[PATH_MAX];

	if (like && is_blank(like))
		errx(EXIT_OWN_FAILURE, "--like needs a file, or one of " CARD_NAMES);
	if (count && is_blank(count))
		errx(EXIT_OWN_FAILURE, "--devices needs a number");
	if ((like || count) && lend_setting())
		errx(EXIT_OWN_FAILURE, "--like and --devices do not go with borrowed devices");
	if (count)
		set_variable(DEVICES_VARIABLE, count);
	like = like ?: like_setting(LIKE_VARIABLE);
	/* Every process reads it, from whatever directory it has moved to. */
	if (like && card_named(like) == CARDS && realpath(like, path))
		like = path;
	if (like && like != getenv(LIKE_VARIABLE))
		set_variable(LIKE_VARIABLE, like);
	if (!like && !like_setting(DEVICES_VARIABLE))
		return;
	devices = anyverbs_software_list(&(int){ 0 });
	if (!devices)
		errx(EXIT_OWN_FAILURE, "%s", plain_text(anyverbs_last_error()).text);
	ibv_free_device_list(devices);
	set_variable(LIKE_NOTICE_VARIABLE, "off");
}
