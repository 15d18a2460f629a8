# Widely used servers, by model judgement, chosen before any was tried. One that fails stays here.
# Left out beforehand: packages that only relay to a hosted service, which have no tools of their own.
#
# `set` holds more of the definition: only what the server's own instructions ask of a user.
# Keys are made up, and no outside host is allowed. `call` is a tool that needs no account or outside host,
# and `needs` says why there is none. The test serves {site}, with a page and a repository, and {database}.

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
    build: {apt: [chromium]}
    limits: {memory_mb: 2048, processes: 1024, cpus: 2}
  call: {tool: list_pages, want: "about:blank"}
- npm: "@modelcontextprotocol/server-puppeteer"
  set:
    env: {DOCKER_CONTAINER: "true", PUPPETEER_EXECUTABLE_PATH: /usr/bin/chromium}
    build: {apt: [chromium], env: {PUPPETEER_SKIP_DOWNLOAD: "true"}}
    limits: {memory_mb: 2048, processes: 1024, cpus: 2}
  call: {tool: puppeteer_evaluate, args: {script: "6 * 7"}, want: "42"}
- {npm: "@upstash/context7-mcp", needs: its service}
- {npm: "@modelcontextprotocol/server-github", set: {env: {GITHUB_PERSONAL_ACCESS_TOKEN: made-up}}, needs: an account}
- {npm: "@notionhq/notion-mcp-server", set: {env: {NOTION_TOKEN: made-up}}, needs: an account}
- {npm: firecrawl-mcp, set: {env: {FIRECRAWL_API_KEY: made-up}}, needs: an account}
- {npm: "@sentry/mcp-server", set: {env: {SENTRY_ACCESS_TOKEN: made-up}}, needs: an account}
- {npm: figma-developer-mcp, set: {args: [--stdio], env: {FIGMA_API_KEY: made-up}}, needs: an account}
- {npm: "@supabase/mcp-server-supabase", set: {env: {SUPABASE_ACCESS_TOKEN: made-up}}, needs: an account}
- npm: "@azure/mcp"
  set: {args: [server, start], limits: {memory_mb: 1024}}
  call: {tool: get_azure_bestpractices, args: {intent: learn, learn: true}, want: bestpractices}
- {npm: mongodb-mcp-server, needs: a MongoDB}
- {npm: mcp-server-kubernetes, call: {tool: ping}}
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
- {npm: "@antv/mcp-server-chart", needs: its service}
- {npm: "@browsermcp/mcp", needs: a browser extension}
- {npm: "@shopify/dev-mcp", call: {tool: learn_shopify_api, args: {api: admin}, want: GraphQL}}

- pypi: mcp-server-git
  set: {args: [--repository, /repo], mounts: [{path: /repo, git: {url: "http://{site}/birds"}}]}
  call: {tool: git_log, args: {repo_path: /repo}, want: Add the albatross}
- {pypi: mcp-server-time, call: {tool: get_current_time, args: {timezone: Europe/Paris}, want: Europe/Paris}}
- pypi: mcp-server-fetch
  set: {egress: {allow: ["{site}"]}}
  call: {tool: fetch, args: {url: "http://{site}/page"}, want: albatross}
- {pypi: mcp-server-sqlite, set: {args: [--db-path, /tmp/birds.db]}, call: {tool: read_query, args: {query: "SELECT 6 * 7"}, want: "42"}}
- {pypi: mcp-atlassian, set: {env: {JIRA_URL: "https://jira.test", JIRA_PERSONAL_TOKEN: made-up}}, needs: an account}
- pypi: markitdown-mcp
  set: {limits: {memory_mb: 1024}}
  call: {tool: convert_to_markdown, args: {uri: "data:text/html,<h1>Albatross</h1>"}, want: "# Albatross"}
- {pypi: awslabs.aws-documentation-mcp-server, needs: its service}
- {pypi: mcp-server-motherduck, set: {args: [--db-path, ":memory:", --read-write]}, call: {tool: execute_query, args: {sql: "SELECT 6 * 7"}, want: "42"}}
- {pypi: excel-mcp-server, set: {args: [stdio]}, call: {tool: create_workbook, args: {path: /tmp/birds.xlsx}, want: birds.xlsx}}
- pypi: postgres-mcp
  set: {args: ["{database}"], egress: {allow: ["{database-host}"]}}
  call: {tool: query, args: {sql: SELECT name FROM birds}, want: albatross}
- {pypi: arxiv-mcp-server, call: {tool: list_papers, want: papers}}
- {pypi: mcp-clickhouse, set: {env: {CLICKHOUSE_HOST: clickhouse.test, CLICKHOUSE_USER: made-up, CLICKHOUSE_PASSWORD: made-up}}, needs: a ClickHouse}
- {pypi: blender-mcp, needs: Blender}
- {pypi: office-word-mcp-server, call: {tool: create_document, args: {filename: /tmp/birds.docx}, want: created}}
- pypi: mcp-pandoc
  set: {build: {apt: [pandoc]}}
  call: {tool: convert-contents, args: {contents: "# Albatross", input_format: markdown, output_format: html}, want: "Albatross</h1>"}
- {pypi: duckduckgo-mcp-server, needs: its service}
