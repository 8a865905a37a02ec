# SPDX-License-Identifier: BSD-2-Clause
anyverbs_add_provider(siw flush.c poll.c post.c provider.c setup.c)
