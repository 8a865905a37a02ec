/* SPDX-License-Identifier: BSD-2-Clause */
/* A control verb of the system's library from entry to return: its errno, reason and trace. */
#include "libibverbs/system/forward.h"

__thread bool system_is_calling;

void forward_begin(struct forwarded *call, const char *verb, struct ibv_device *device,
		   struct ibv_context *context)
{
	call->device = device;
	call->context = context;
	call->saved_errno = errno;
	call->error = 0;
	/* Programs know neither the underscore of some exports, nor the verb behind a macro. */
	call_begin(&call->call,
		   !strcmp(verb, "ibv_reg_mr_iova2") ? "ibv_reg_mr" : verb + (verb[0] == '_'));
	/* A vendor's library can make a device without being asked for a list, as for VFIO. */
	if (!context)
		system_load();
}

bool forward_may_call(struct forwarded *call, bool present)
{
	errno = 0;
	if (reason_pending()[0]) {
		errno = EINVAL;
	} else if (!present) {
		anyverbs_fail(EOPNOTSUPP, "%s is driven by %s, which is older than this verb",
			      call->device->name, system_path());
		errno = EOPNOTSUPP;
	}
	call->was_calling = system_is_calling;
	system_is_calling = true;
	return !errno;
}

bool forward_failed(struct forwarded *call, long result)
{
	/* Providers return an errno, a negative one, or -1; and some set errno to nothing. */
	if (result > 0)
		call->error = (int)result;
	else
		call->error = errno ?: result < -1 ? (int)-result : EINVAL;
	call->traced = strlen(call->call.arguments.text);
	if (reason_pending()[0] || !call->context || explain_pinning(call->error, call_pinning(0)))
		return false;
	call->stand_in = system_stand_in(call->context);
	return call->stand_in;
}

static void explain_errno(const struct forwarded *call)
{
	const char *device = call->device->name;

	if (call->error == EIO)
		anyverbs_fail(EIO, "%s was removed, or has failed", device);
	else if (call->error == EOPNOTSUPP || call->error == EPROTONOSUPPORT)
		anyverbs_fail(call->error,
			      "%s does not support this, or not with these arguments, says the "
			      "system's provider",
			      device);
	else
		anyverbs_fail(call->error,
			      "the system's provider for %s refused with %s (%s), and does not say "
			      "why",
			      device, anyverbs_name(ANYVERBS_NAMES_ERRNO, call->error),
			      strerror(call->error));
}

void forward_end(struct forwarded *call, long result, void *pointer)
{
	system_is_calling = call->was_calling;
	if (call->error) {
		call->call.arguments.text[call->traced] = '\0';
		if (!reason_pending()[0])
			explain_errno(call);
		call_end(&call->call, -call->error);
		return;
	}
	if (pointer)
		call_end_pointer(&call->call, pointer);
	else
		call_end(&call->call, result);
	errno = call->saved_errno;
}
