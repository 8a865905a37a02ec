/* SPDX-License-Identifier: BSD-2-Clause */
/* Who may borrow: the lender's own user, and the users and groups of --allow. */
#include <ctype.h>
#include <err.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>

#include "tools/anyverbs/commands.h"
#include "tools/common.h"

#include "lend.h"

static struct grant {
	bool group;
	id_t id;
} * grants;
static size_t grant_count;

/* A container's users often have a number and no name. */
static bool parse_id(const char *text, id_t *id)
{
	char *end;
	unsigned long long number = strtoull(text, &end, 10);

	*id = number;
	return isdigit((unsigned char)text[0]) && !*end && number < (id_t)-1;
}

void access_allow(const char *name)
{
	struct grant grant = { .group = name[0] == '@' };
	const char *bare = name + grant.group;
	const struct passwd *user = grant.group ? NULL : getpwnam(bare);
	const struct group *group = user ? NULL : getgrnam(bare);

	if (user)
		grant.id = user->pw_uid;
	else if (group)
		grant = (struct grant){ true, group->gr_gid };
	else if (!parse_id(bare, &grant.id))
		errx(EXIT_USAGE, "--allow: there is no %s '%s'",
		     grant.group ? "group" : "user or group", plain_text(bare).text);
	grants = reallocarray(grants, grant_count + 1, sizeof(*grants));
	if (!grants)
		err(EXIT_FAILURE, "--allow");
	grants[grant_count++] = grant;
}

bool access_is_widened(void)
{
	return grant_count;
}

static bool is_granted(bool group, id_t id)
{
	for (size_t i = 0; i < grant_count; i++)
		if (grants[i].group == group && grants[i].id == id)
			return true;
	return false;
}

bool access_permits(int connection, const struct ucred *peer)
{
	static gid_t groups[NGROUPS_MAX];
	socklen_t size = sizeof(groups);

	if (peer->uid == geteuid() || is_granted(false, peer->uid) || is_granted(true, peer->gid))
		return true;
	if (getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, groups, &size))
		return false;
	for (size_t i = 0; i < size / sizeof(groups[0]); i++)
		if (is_granted(true, groups[i]))
			return true;
	return false;
}
