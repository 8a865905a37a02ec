// SPDX-License-Identifier: BSD-2-Clause
/*
 * With AVX-512, ISA-L's CRC takes under a third of the time of libdeflate's. Distributions ship no
 * archive of it, so this file is compiled once more for libibverbs.a.
 */
#include "providers/soft/format/icrc.h"

#if defined(WITH_ISAL)
#include <isa-l/crc.h>
#define CRC32 crc32_gzip_refl
#elif !defined(WITHOUT_LIBDEFLATE)
#include <libdeflate.h>
#define CRC32 libdeflate_crc32
#else
/* Never reached: without ICRC_AVAILABLE nothing makes or reads a packet. */
#define CRC32(crc, bytes, size) (crc)
#endif

uint32_t crc32_update(uint32_t crc, const uint8_t *bytes, size_t size)
{
	return CRC32(crc, bytes, size);
}
