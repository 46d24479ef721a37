TEST_PACKAGES += lua-dbi-sqlite3 lua-cqueues lua-socket lighttpd lighttpd-modules-lua lua-penlight
FULL_TEST_PACKAGES += lua-sql-postgres lua-sql-mysql lua-dbi-postgresql lua-dbi-mysql prosody
BENCH_PACKAGES += lua-dbi-sqlite3 lua-sql-postgres lua-sql-mysql lua-dbi-postgresql lua-dbi-mysql
