/* SPDX-License-Identifier: BSD-2-Clause */
/* The exported verbs themselves: each asks whose object it has been given, and goes there. */
#include "libibverbs/system/forward.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): arguments here are types and lists. */

/* We have the words for a NULL. */
#define IS_SYSTEM(object) (object && device_is_system(DEVICE_OF(object)))

#define VERB(convention, type, name, explanation, ...)                                           \
	DEFINE_FORWARDER(system_##name, system_verbs.name, convention, type, #name, explanation, \
			 __VA_ARGS__)                                                            \
	type(name)(PARAMETERS(__VA_ARGS__))                                                      \
	{                                                                                        \
		return (IS_SYSTEM(FIRST(__VA_ARGS__)) ? system_##name                            \
						      : own_##name)(ARGUMENTS(__VA_ARGS__));     \
	}

#define BARE_VERB(type, name, absent, ...)                                                     \
	type name(PARAMETERS(__VA_ARGS__))                                                     \
	{                                                                                      \
		if (!IS_SYSTEM(FIRST(__VA_ARGS__)))                                            \
			return own_##name(ARGUMENTS(__VA_ARGS__));                             \
		return system_verbs.name ? system_verbs.name(ARGUMENTS(__VA_ARGS__)) : absent; \
	}

/* NOLINTEND(bugprone-macro-parentheses) */

#include "libibverbs/system/exports.h"
