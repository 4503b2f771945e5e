#!/usr/bin/env bash
# Sourced by each release build. It leaves out what the binary never uses.

# The bundled SQLite only has to make one small WAL database.
export LIBSQLITE3_FLAGS="-USQLITE_ENABLE_FTS3 -USQLITE_ENABLE_FTS3_PARENTHESIS -USQLITE_ENABLE_FTS5 \
-USQLITE_ENABLE_RTREE -USQLITE_ENABLE_DBSTAT_VTAB -USQLITE_ENABLE_STAT4 -USQLITE_ENABLE_LOAD_EXTENSION \
-DSQLITE_OMIT_LOAD_EXTENSION -DSQLITE_OMIT_JSON"

# boxhome compresses with zstd's levels 1 to 3. A higher level would get the best compressor that is left.
CFLAGS="${CFLAGS-} $(printf -- '-DZSTD_EXCLUDE_%s_BLOCK_COMPRESSOR ' GREEDY LAZY LAZY2 BTLAZY2 BTOPT BTULTRA)"
export CFLAGS
