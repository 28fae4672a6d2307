# Build from the repository's root, with `make image`.
ARG BASE_IMAGE=python:3.11-slim-bookworm

# A stage of its own, so that the dependencies are installed again only when their list changes.
# No service plots or computes SHAP values: analysts install fedxai with pip for those.
FROM ${BASE_IMAGE} AS requirements
COPY pyproject.toml /
RUN python -c "import re, tomllib; \
project = tomllib.load(open('/pyproject.toml', 'rb'))['project']; \
names = {re.match(r'[\w\[\]-]+', line)[0] for line in project['dependencies']}; \
print(*sorted(names - {'matplotlib', 'shap'}), sep='\n')" >/requirements.txt

FROM ${BASE_IMAGE} AS dependencies
# torch's CPU build is not in pip's default index: one of the last two must lead to it.
ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL
ARG PIP_FIND_LINKS
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends binutils
COPY --from=requirements /requirements.txt /
COPY constraints.txt /
# What is removed is never loaded: symbol tables, test suites, Arrow's RPC and Kubernetes' asyncio.
RUN python -m venv --without-pip /opt/fedxai \
    && python -m pip --python /opt/fedxai/bin/python install --no-cache-dir \
        --requirement /requirements.txt --constraint /constraints.txt \
    && cd /opt/fedxai/lib/python*/site-packages \
    && strip opendp/lib/*.so \
    && find pandas pyarrow scipy sklearn -type d -name tests -prune -exec rm -r {} + \
    && rm -r kubernetes/aio pyarrow/include pyarrow/*flight*
ARG NEURAL=false
RUN if [ "$NEURAL" = true ]; then \
        python -m pip --python /opt/fedxai/bin/python install --no-cache-dir \
            opacus "$(grep -o '^torch==[0-9.]*' /constraints.txt)+cpu" --constraint /constraints.txt; \
    fi

FROM ${BASE_IMAGE} AS project
ARG PIP_INDEX_URL
WORKDIR /source
COPY . .
RUN python -m venv --without-pip /opt/fedxai \
    && python -m pip --python /opt/fedxai/bin/python install --no-cache-dir --no-deps .

# /var/lib/dpkg/status stays, since vulnerability scanners read it.
FROM ${BASE_IMAGE} AS system
RUN cd /usr && rm -rf bin/apt* bin/dpkg* lib/apt share/python-wheels /var/cache/* /var/lib/apt \
    bin/pip* lib/python3*/ensurepip lib/python3*/*-packages/* \
    local/bin/pip* local/lib/python3*/ensurepip local/lib/python3*/*-packages/*

# From scratch, or the lower layers would still hold the package managers.
FROM scratch
COPY --from=system / /
COPY --from=dependencies /opt/fedxai /opt/fedxai
COPY --from=project /opt/fedxai /opt/fedxai
# With a read-only root, libraries keep their caches under /tmp.
ENV PATH=/opt/fedxai/bin:/usr/local/bin:/usr/bin:/bin LANG=C.UTF-8 HOME=/tmp USER=fedxai
USER 65532:65532
ENTRYPOINT ["fedxai"]
CMD ["--help"]
