/* SPDX-License-Identifier: BSD-2-Clause */
/* A device's limits and features. If a file describes the device, a refusal names the line. */
#include "libibverbs/core.h"

static bool can_cite(struct ibv_context *context)
{
	const struct anyverbs_ops *ops = to_context(context)->ops;

	return ops && ops->cite;
}

struct anyverbs_text cite(struct ibv_context *context, const char *key, unsigned int port)
{
	return can_cite(context) ? to_context(context)->ops->cite(context, key, port)
				 : (struct anyverbs_text){ "" };
}

int limit_check(struct ibv_context *context, const char *key, const char *field, uint64_t value,
		uint64_t limit)
{
	if (!anyverbs_check_limit(field, value, limit))
		return 0;
	return fail(EINVAL, "%s%s", reason_pending(), cite(context, key, 0).text);
}

int feature_check(struct ibv_context *context, const char *key, bool present, const char *feature)
{
	if (present || !can_cite(context))
		return 0;
	return fail(EOPNOTSUPP, "%s has no %s%s", context->device->name, feature,
		    cite(context, key, 0).text);
}

int xrc_check(struct ibv_context *context)
{
	if (!to_context(context)->ops->open_xrcd)
		return fail_unsupported(context, "XRC");
	return feature_check(context, "device_cap_flags",
			     limits_of(context)->device_cap_flags & IBV_DEVICE_XRC, "XRC");
}
