# Debian's PostgreSQL, for the cluster tests alone. Its data lasts as long as the pod's /data.
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM ${BASE_IMAGE}
RUN useradd --uid 65532 postgres \
    && apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends postgresql \
    && ln -s /usr/lib/postgresql/*/bin /opt/postgresql
ENV PATH=/opt/postgresql:/usr/bin:/bin PGDATA=/data/state PGHOST=/tmp LANG=C.UTF-8
USER 65532:65532
CMD test -d $PGDATA || { initdb --no-sync && echo "host all all all scram-sha-256" >>$PGDATA/pg_hba.conf; } \
    && exec postgres -h 0.0.0.0 -k $PGHOST
