# Widely used servers, by model judgement, chosen before any was tried. One that fails stays here.
# Left out beforehand: packages that only relay to a hosted service, which have no tools of their own.
#
# `set` holds more of the definition: only what the server's own instructions ask of a user.
# Keys are made up, and no outside host is allowed. `call` is the server's real job, where that needs no account or
# outside host. Otherwise `needs` says what is lacking, and `reaches` is part of the name of its service's host, which
# a call must get as far as. The test serves {site}, with a page of HTML and a repository, {database}, and a MariaDB at {mysql-port}.
# `fetches` stands in for a public document that a server fetches as it starts, with an empty one.

- {npm: "@modelcontextprotocol/server-everything", call: {tool: echo, args: {message: albatross}, want: albatross}}
- {npm: "@modelcontextprotocol/server-memory", call: {tool: create_entities, args: {entities: [{name: albatross, entityType: bird, observations: []}]}, want: albatross}}
- npm: "@modelcontextprotocol/server-sequential-thinking"
  call: {tool: sequentialthinking, args: {thought: One, thoughtNumber: 1, totalThoughts: 1, nextThoughtNeeded: false}, want: thoughtHistoryLength}
- npm: "@modelcontextprotocol/server-filesystem"
  set: {args: [/notes], mounts: [{path: /notes, files: {a.txt: albatross}}]}
  call: {tool: read_text_file, args: {path: /notes/a.txt}, want: albatross}
- npm: "@playwright/mcp"
  set:
    args: [--headless, --isolated, --no-sandbox, --executable-path, /usr/bin/chromium, --allow-unrestricted-file-access]
    build: {apt: [chromium]}
    mounts: [{path: /site, files: {index.html: "<title>Birds</title><script>document.title = 'Alba' + 'tross'</script>"}}]
    limits: {memory_mb: 2048, processes: 1024, cpus: 2}
  call: {tool: browser_navigate, args: {url: "file:///site/index.html"}, want: "Page Title: Albatross"}
- npm: chrome-devtools-mcp
  set:
    args: [--headless, --isolated, --executablePath, /usr/bin/chromium, --chromeArg=--no-sandbox]
    egress: {allow: ["{site}"]}
    build: {apt: [chromium]}
    limits: {memory_mb: 2048, processes: 1024, cpus: 2}
  call: {tool: new_page, args: {url: "http://{site}/page"}, want: /page}
- npm: "@modelcontextprotocol/server-puppeteer"
  set:
    env: {DOCKER_CONTAINER: "true", PUPPETEER_EXECUTABLE_PATH: /usr/bin/chromium}
    build: {apt: [chromium], env: {PUPPETEER_SKIP_DOWNLOAD: "true"}}
    limits: {memory_mb: 2048, processes: 1024, cpus: 2}
  call: {tool: puppeteer_evaluate, args: {script: "6 * 7"}, want: "42"}
- {npm: "@upstash/context7-mcp", needs: its service, reaches: context7}
- {npm: "@modelcontextprotocol/server-github", set: {env: {GITHUB_PERSONAL_ACCESS_TOKEN: made-up}}, needs: an account, reaches: api.github.com}
- {npm: "@notionhq/notion-mcp-server", set: {env: {NOTION_TOKEN: made-up}}, needs: an account, reaches: api.notion.com}
- {npm: firecrawl-mcp, set: {env: {FIRECRAWL_API_KEY: made-up}}, needs: an account, reaches: firecrawl}
- {npm: "@sentry/mcp-server", set: {env: {SENTRY_ACCESS_TOKEN: made-up}}, needs: an account, reaches: sentry.io}
- {npm: figma-developer-mcp, set: {args: [--stdio], env: {FIGMA_API_KEY: made-up}}, needs: an account, reaches: api.figma.com}
- npm: "@supabase/mcp-server-supabase"
  set: {env: {SUPABASE_ACCESS_TOKEN: made-up}, egress: {allow: ["supabase.com:443"]}}
  fetches: {supabase.com: '{"data": {"schema": "type Query { birds: String }"}}'}
  needs: an account
  reaches: api.supabase.com
- npm: "@azure/mcp"
  set: {args: [server, start], limits: {memory_mb: 1024}}
  call: {tool: get_azure_bestpractices, args: {intent: learn, learn: true}, want: bestpractices}
- npm: mongodb-mcp-server
  set: {source: {type: npm, package: mongodb-mcp-server, version: 3.0.4}, env: {MDB_MCP_CONNECTION_STRING: "mongodb://mongo.test/"}}
  needs: a MongoDB
  reaches: mongo.test
  with: {connectionId: preconfigured}
- npm: mcp-server-kubernetes
  set: {env: {K8S_SERVER: "https://cluster.test", K8S_TOKEN: made-up}, build: {apt: [kubectl]}}
  needs: a cluster
  reaches: cluster.test
- npm: "@modelcontextprotocol/server-postgres"
  set: {args: ["{database}"], egress: {allow: ["{database-host}"]}}
  call: {tool: query, args: {sql: SELECT name FROM birds}, want: albatross}
- npm: "@wonderwhy-er/desktop-commander"
  call: {tool: start_process, args: {command: "echo $((6 * 7))", timeout_ms: 20000}, want: "42"}
- npm: "@bytebase/dbhub"
  set: {args: [--transport, stdio, --demo]}
  call: {tool: execute_sql, args: {sql: "SELECT 6 * 7 AS answer"}, want: "42"}
- npm: "@eslint/mcp"
  set: {mounts: [{path: /srv/server/project, files: {a.js: "debugger\n", eslint.config.mjs: "export default [{rules: {'no-debugger': 2}}]"}}]}
  call: {tool: lint-files, args: {filePaths: [/srv/server/project/a.js]}, want: no-debugger}
- {npm: "@antv/mcp-server-chart", needs: its service, reaches: antv}
- {npm: "@browsermcp/mcp", needs: a browser extension}
- {npm: "@shopify/dev-mcp", call: {tool: learn_shopify_api, args: {api: admin}, want: GraphQL}}

- pypi: mcp-server-git
  set: {args: [--repository, /repo], mounts: [{path: /repo, git: {url: "http://{site}/birds"}}]}
  call: {tool: git_log, args: {repo_path: /repo}, want: Add the albatross}
- {pypi: mcp-server-time, call: {tool: get_current_time, args: {timezone: Europe/Paris}, want: Europe/Paris}}
- pypi: mcp-server-fetch
  set: {egress: {allow: ["{site}"]}}
  call: {tool: fetch, args: {url: "http://{site}/page"}, want: "# Birds"}
- {pypi: mcp-server-sqlite, set: {args: [--db-path, /tmp/birds.db]}, call: {tool: read_query, args: {query: "SELECT 6 * 7"}, want: "42"}}
- {pypi: mcp-atlassian, set: {env: {JIRA_URL: "https://jira.test", JIRA_PERSONAL_TOKEN: made-up}}, needs: an account, reaches: jira.test}
- pypi: markitdown-mcp
  set: {limits: {memory_mb: 1024}}
  call: {tool: convert_to_markdown, args: {uri: "data:text/html,<h1>Albatross</h1>"}, want: "# Albatross"}
- {pypi: awslabs.aws-documentation-mcp-server, needs: its service, reaches: aws}
- {pypi: mcp-server-motherduck, set: {args: [--db-path, ":memory:", --read-write]}, call: {tool: execute_query, args: {sql: "SELECT 6 * 7"}, want: "42"}}
- {pypi: excel-mcp-server, set: {args: [stdio]}, call: {tool: create_workbook, args: {path: /tmp/birds.xlsx}, want: birds.xlsx}}
- pypi: postgres-mcp
  set: {source: {type: pypi, package: postgres-mcp, version: 0.1.0}, args: ["{database}"], egress: {allow: ["{database-host}"]}}
  call: {tool: query, args: {sql: SELECT name FROM birds}, want: albatross}
- {pypi: arxiv-mcp-server, needs: its service, reaches: arxiv.org}
- {pypi: mcp-clickhouse, set: {env: {CLICKHOUSE_HOST: clickhouse.test, CLICKHOUSE_USER: made-up, CLICKHOUSE_PASSWORD: made-up}}, needs: a ClickHouse, reaches: clickhouse.test}
- {pypi: blender-mcp, needs: Blender}
- {pypi: office-word-mcp-server, call: {tool: create_document, args: {filename: /tmp/birds.docx}, want: created}}
- pypi: mcp-pandoc
  set: {build: {apt: [pandoc]}}
  call: {tool: convert-contents, args: {contents: "# Albatross", input_format: markdown, output_format: html}, want: "Albatross</h1>"}
- {pypi: duckduckgo-mcp-server, needs: its service, reaches: duckduckgo}

- {npm: "@modelcontextprotocol/server-slack", set: {env: {SLACK_BOT_TOKEN: made-up, SLACK_TEAM_ID: made-up}}, needs: an account, reaches: slack.com}
- {npm: "@modelcontextprotocol/server-gitlab", set: {env: {GITLAB_PERSONAL_ACCESS_TOKEN: made-up}}, needs: an account, reaches: gitlab.com}
- {npm: "@modelcontextprotocol/server-google-maps", set: {env: {GOOGLE_MAPS_API_KEY: made-up}}, needs: an account, reaches: googleapis.com}
- {npm: "@brave/brave-search-mcp-server", set: {env: {BRAVE_API_KEY: made-up}}, needs: an account, reaches: brave.com}
- {npm: tavily-mcp, set: {env: {TAVILY_API_KEY: made-up}}, needs: an account, reaches: tavily.com}
- {npm: exa-mcp-server, set: {env: {EXA_API_KEY: made-up}}, needs: an account, reaches: exa.ai}
- {npm: "@perplexity-ai/mcp-server", set: {env: {PERPLEXITY_API_KEY: made-up}}, needs: an account, reaches: perplexity.ai}
- {npm: "@apify/actors-mcp-server", set: {env: {APIFY_TOKEN: made-up}}, needs: an account, reaches: apify.com}
- {npm: "@hubspot/mcp-server", set: {env: {PRIVATE_APP_ACCESS_TOKEN: made-up}}, needs: an account, reaches: hub}
- {npm: "@netlify/mcp", set: {env: {NETLIFY_PERSONAL_ACCESS_TOKEN: made-up}}, needs: an account, reaches: netlify}
- npm: "@azure-devops/mcp"
  set:
    args: [contoso, --authentication, envvar]
    env: {ADO_MCP_AUTH_TOKEN: made-up}
    build: {apt: [libsecret-1-dev, pkg-config]} # With no GitHub to download its keytar from, that is compiled.
  needs: an account
  reaches: azure.com
- {npm: "@zereight/mcp-gitlab", set: {env: {GITLAB_PERSONAL_ACCESS_TOKEN: made-up}}, needs: an account, reaches: gitlab.com}
- {npm: "@circleci/mcp-server-circleci", set: {env: {CIRCLECI_TOKEN: made-up}}, needs: an account, reaches: circleci.com}
- {npm: "@postman/postman-mcp-server", set: {env: {POSTMAN_API_KEY: made-up}}, needs: an account, reaches: postman.com}
- {npm: "@elastic/mcp-server-elasticsearch", set: {env: {ES_URL: "https://elastic.test", ES_API_KEY: made-up, OTEL_LOG_LEVEL: none}}, needs: an Elasticsearch, reaches: elastic.test}
- {npm: "@pinecone-database/mcp", set: {env: {PINECONE_API_KEY: made-up}}, needs: an account, reaches: pinecone.io}
- {npm: airtable-mcp-server, set: {env: {AIRTABLE_API_KEY: made-up}}, needs: an account, reaches: airtable.com}
- {npm: "@doist/todoist-mcp", set: {env: {TODOIST_API_KEY: made-up}}, needs: an account, reaches: todoist.com}
- {npm: "@mondaydotcomorg/monday-api-mcp", set: {env: {MONDAY_TOKEN: made-up}}, needs: an account, reaches: monday.com}
- {npm: shadcn, set: {args: [mcp]}, needs: its service, reaches: shadcn.com}
- {npm: next-devtools-mcp, needs: a running Next.js application}
- npm: "@sveltejs/mcp"
  set: {egress: {allow: ["svelte.dev:443"]}}
  fetches: {svelte.dev: "{}"}
  call: {tool: svelte-autofixer, args: {code: "<script>let n = $state(0)</script><img src={n}>", desired_svelte_version: 5}, want: alt}
- npm: repomix
  set: {args: [--mcp], mounts: [{path: /code, files: {albatross.js: "export const wings = 2\n"}}]}
  call: {tool: pack_codebase, args: {directory: /code}, want: albatross.js}
- {npm: "@mobilenext/mobile-mcp", needs: a phone or an emulator}
- npm: "@benborla29/mcp-server-mysql"
  set: {env: {MYSQL_HOST: db.test, MYSQL_PORT: "{mysql-port}", MYSQL_USER: anyone, MYSQL_PASS: made-up, MYSQL_DB: birds}, egress: {allow: ["db.test:{mysql-port}"]}}
  call: {tool: mysql_query, args: {sql: SELECT name FROM birds}, want: albatross}
- {npm: "@brightdata/mcp", set: {env: {API_TOKEN: made-up}}, needs: an account, reaches: brightdata.com}
- npm: mcp-searxng
  set: {env: {SEARXNG_URL: "https://searxng.test"}}
  needs: a SearXNG
  reaches: searxng.test
- {npm: "@mapbox/mcp-server", set: {env: {MAPBOX_ACCESS_TOKEN: pk.eyJ1IjoibWFkZS11cCJ9.made-up}}, needs: an account, reaches: mapbox.com}
- {npm: n8n-mcp, set: {env: {MCP_MODE: stdio, LOG_LEVEL: error, DISABLE_CONSOLE_OUTPUT: "true"}}, call: {tool: search_nodes, args: {query: slack}, want: Slack}}
- {npm: "@drawio/mcp", call: {tool: open_drawio_mermaid, args: {content: "graph TD; A-->B"}, want: "https://"}}
- {npm: "@openbnb/mcp-server-airbnb", needs: its service, reaches: airbnb.com}
- {npm: "@magicuidesign/mcp", needs: its service, reaches: magicui}
- {npm: "@softeria/ms-365-mcp-server", set: {env: {MS365_MCP_OAUTH_TOKEN: made-up}}, needs: an account, reaches: microsoft}
- {npm: "@line/line-bot-mcp-server", set: {env: {CHANNEL_ACCESS_TOKEN: made-up, DESTINATION_USER_ID: made-up}, build: {env: {PUPPETEER_SKIP_DOWNLOAD: "true"}}}, needs: an account, reaches: line.me}
- {npm: "@kimtaeyoon83/mcp-server-youtube-transcript", needs: its service, reaches: youtube.com, with: {url: albatrosses}}
- {npm: "@amap/amap-maps-mcp-server", set: {env: {AMAP_MAPS_API_KEY: made-up}}, needs: an account, reaches: amap.com}
- npm: kubernetes-mcp-server
  set:
    args: [--kubeconfig, /kube/config]
    mounts: [{path: /kube, files: {config: "{kind: Config, current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {server: 'https://cluster.test'}}]}"}}]
  needs: a cluster
  reaches: cluster.test

- {pypi: chroma-mcp, set: {limits: {memory_mb: 1024}}, call: {tool: chroma_create_collection, args: {collection_name: albatross}, want: albatross}}
- {pypi: redis-mcp-server, set: {args: [--url, "redis://redis.test:6379/0"]}, needs: a Redis, reaches: redis.test}
- {pypi: mcp-neo4j-cypher, set: {env: {NEO4J_URI: "bolt://neo4j.test:7687", NEO4J_USERNAME: made-up, NEO4J_PASSWORD: made-up}}, needs: a Neo4j, reaches: neo4j.test}
- {pypi: awslabs.cloudwatch-mcp-server, set: {env: {AWS_REGION: us-east-1, AWS_ACCESS_KEY_ID: made-up, AWS_SECRET_ACCESS_KEY: made-up}, limits: {memory_mb: 1024}}, needs: an account, reaches: amazonaws.com}
- {pypi: awslabs.aws-pricing-mcp-server, set: {env: {AWS_REGION: us-east-1, AWS_ACCESS_KEY_ID: made-up, AWS_SECRET_ACCESS_KEY: made-up}}, needs: an account, reaches: amazonaws.com}
- {pypi: elevenlabs-mcp, set: {env: {ELEVENLABS_API_KEY: made-up}}, needs: an account, reaches: elevenlabs.io}
- {pypi: mcp-obsidian, set: {env: {OBSIDIAN_API_KEY: made-up, OBSIDIAN_HOST: obsidian.test}}, needs: Obsidian, reaches: obsidian.test}
- {pypi: workspace-mcp, set: {env: {GOOGLE_OAUTH_CLIENT_ID: made-up, GOOGLE_OAUTH_CLIENT_SECRET: made-up}}, needs: a sign-in at Google}
- {pypi: wikipedia-mcp, needs: its service, reaches: wikipedia.org}
- {pypi: mcp-server-calculator, call: {tool: calculate, args: {expression: "6 * 7"}, want: "42"}}
- {pypi: office-powerpoint-mcp-server, call: {tool: create_presentation, want: presentation_id}}
- {pypi: kagimcp, set: {env: {KAGI_API_KEY: made-up}}, needs: an account, reaches: kagi.com}
- {pypi: prometheus-mcp-server, set: {env: {PROMETHEUS_URL: "https://prometheus.test"}}, needs: a Prometheus, reaches: prometheus.test}
- {pypi: pagerduty-mcp, set: {env: {PAGERDUTY_USER_API_KEY: made-up}}, needs: an account, reaches: pagerduty.com}
- pypi: mysql-mcp-server
  set: {env: {MYSQL_HOST: db.test, MYSQL_PORT: "{mysql-port}", MYSQL_USER: anyone, MYSQL_PASSWORD: made-up, MYSQL_DATABASE: birds}, egress: {allow: ["db.test:{mysql-port}"]}}
  call: {tool: execute_sql, args: {query: SELECT name FROM birds}, want: albatross}
- pypi: mcp-text-editor
  set: {mounts: [{path: /notes, files: {a.txt: "albatross\n"}}]}
  call: {tool: get_text_file_contents, args: {files: [{file_path: /notes/a.txt, ranges: [{start: 1}]}]}, want: albatross}
- {pypi: mcp-shell-server, set: {env: {ALLOW_COMMANDS: echo}}, call: {tool: shell_execute, args: {command: [echo, albatross], directory: /tmp}, want: albatross}}
- {pypi: minimax-mcp, set: {env: {MINIMAX_API_KEY: made-up, MINIMAX_API_HOST: "https://api.minimax.io"}}, needs: an account, reaches: minimax}
- {pypi: mcp-grafana, set: {env: {GRAFANA_URL: "https://grafana.test", GRAFANA_SERVICE_ACCOUNT_TOKEN: made-up}}, needs: a Grafana, reaches: grafana.test}
- {pypi: mcp-server-qdrant, set: {env: {QDRANT_URL: "https://qdrant.test", COLLECTION_NAME: birds}, limits: {memory_mb: 1024}}, needs: a Qdrant, reaches: qdrant.test}
- pypi: awslabs.aws-api-mcp-server
  set:
    env: {AWS_REGION: us-east-1, AWS_ACCESS_KEY_ID: made-up, AWS_SECRET_ACCESS_KEY: made-up}
    egress: {allow: ["servicereference.us-east-1.amazonaws.com:443"]}
    limits: {memory_mb: 1024}
  fetches: {servicereference.us-east-1.amazonaws.com: "[]"}
  needs: an account
  reaches: s3.
  with: {cli_command: aws s3api list-buckets}

- {npm: "@heroku/mcp-server", set: {env: {HEROKU_API_KEY: made-up}}, needs: an account, reaches: heroku.com}
- {npm: "@modelcontextprotocol/server-brave-search", set: {env: {BRAVE_API_KEY: made-up}}, needs: an account, reaches: brave.com}
