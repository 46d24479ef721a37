postgres_LIBRARIES := libpq
postgres_PACKAGES := libpq-dev
FULL_TEST_PACKAGES += lua-sql-postgres openssl
BENCH_PACKAGES += lua-sql-postgres
