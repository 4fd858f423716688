FROM base
ENV PYTHONPATH=/app
WORKDIR /app
COPY app .
RUN python3 -c 'import stats'
