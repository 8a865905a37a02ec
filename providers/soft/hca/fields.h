/* SPDX-License-Identifier: BSD-2-Clause */
/* The lines of ibv_devinfo that make a difference to a device, and how their values are written. */
#ifndef SOFT_HCA_FIELDS_H
#define SOFT_HCA_FIELDS_H

#include "providers/soft/hca/profile.h"

/* Those that code needs by name. The table has more. */
enum field_id {
	FIELD_PART,
	FIELD_TRANSPORT,
	FIELD_PORT_COUNT,
	FIELD_MAX_SGE,
	FIELD_CAPS_EX,
	FIELD_DEVICE_MEMORY,
	FIELD_COMP_VECTORS,
	FIELD_TIMESTAMPS,
	FIELD_QP_TYPES,
	FIELD_MAX_INLINE,
	FIELD_STATE,
	FIELD_LID,
	FIELD_LINK_LAYER,
	FIELD_GIDS_LINK_LOCAL_FIRST,
	FIELD_GIDS_PAIRED,
	FIELD_GIDS_FIRST_IPV4,
	FIELDS = 56
};

enum syntax {
	SYNTAX_NONE,	    /* it has no line of its own */
	SYNTAX_NUMBER,	    /* 30, 0x1e or 131072Bytes */
	SYNTAX_MASK,	    /* the same, of bits */
	SYNTAX_CODE,	    /* 4X (2) */
	SYNTAX_WORD,	    /* PORT_ACTIVE (4) */
	SYNTAX_WORDS,	    /* RC UD */
	SYNTAX_WORDS_BELOW, /* one on each of the following lines */
};

struct word {
	const char *text;
	uint32_t value;
};

struct field {
	const char *key;
	enum syntax syntax;
	bool of_port;
	/* Its place in struct profile, or in struct ibv_port_attr. Of size 0 if it has none. */
	uint16_t offset;
	uint8_t size;
	uint8_t least;
	bool zero_is_unreported; /* some drivers leave it at 0, and have the feature all the same */
	uint64_t most;		 /* that we can give; 0 for what soft0 has */
	const struct word *words;
};

extern const struct field fields[FIELDS];

/* Returns FIELDS if there is none. */
enum field_id field_find(const char *key);
/* The one that @text begins with, or NULL. */
const struct word *field_word(const struct field *field, const char *text);
/* @text is in lower case. Returns false if it is no value of @field. */
bool field_parse(const struct field *field, const char *text, uint64_t *number);
/* Such as "a whole number". */
const char *field_expects(const struct field *field);

#endif
