# A policy for Claude Code, Codex and Gemini CLI. The agent may read, edit and test the project in
# which it starts. It must ask for anything else, and is denied secrets and its own settings.
# It can run the tests that it writes, and they can do anything that you can. So use a sandbox too.

# A tool that is not listed is denied. Add an MCP tool by its full name, such as mcp__github__search.
allow: [
  # Claude Code
  Bash, Read, Glob, Grep, Write, Edit, NotebookEdit, WebFetch, WebSearch, Agent, Task, Skill,
  ToolSearch, TodoWrite, TaskCreate, TaskGet, TaskList, TaskUpdate, TaskOutput, TaskStop, ListAgents,
  AskUserQuestion, EnterPlanMode, ExitPlanMode, ReportFindings, StructuredOutput,
  # Codex. Its shell is also called Bash, and it writes a tool's namespace straight before its name.
  apply_patch, view_image, update_plan, request_user_input, request_user_input_async, clocksleep,
  send_message_to_user_async, list_agent_models, list_mcp_resources, list_mcp_resource_templates,
  spawn_agent, multi_agent_v1send_input, multi_agent_v1wait_agent, multi_agent_v1close_agent,
  collaborationspawn_agent, collaborationsend_message, collaborationfollowup_task,
  collaborationwait_agent, collaborationlist_agents, collaborationinterrupt_agent,
  # Gemini CLI
  run_shell_command, read_file, list_directory, glob, grep_search, write_file, replace, web_fetch,
  google_web_search, write_todos, update_topic, ask_user, enter_plan_mode, exit_plan_mode,
  invoke_agent, complete_task, activate_skill, list_background_processes, read_background_output,
]

limits:
  Read:
    file_path: &read
      all_of:
        - &no_secret
          not:
            # The second line is any .env.NAME but .dist, .example, .sample and .template.
            pattern: &secrets "(?i)(^|[^\\w.-])(\\.env(rc)?($|[^\\w.])\
              |\\.env\\.([^dest]|d[^i]|e[^x]|s[^a]|t[^e]|test)\
              |\\.(ssh|aws|azure|gnupg|kube|netrc|npmrc|pypirc|pgpass|git-credentials)\\b\
              |id_(rsa|dsa|ecdsa|ed25519)\\b|\\.?credentials\\.json|oauth_creds\\.json\
              |\\.codex/auth\\.json|\\.docker/config\\.json|\\.config/(gh|gcloud)\\b\
              |(signing|approver)\\.key|store\\.sqlite)|\\.(pem|p12|pfx)\\b|/proc/\\S*environ"
        - &not_sakshis {not: {pattern: OWN_PATTERN}}
        - else: ask
          all_of:
            - &in_project  # and no link to a secret
              folder: .
              not: {pattern: *secrets, folder: OWN_HOMES, relative_to: .}
            - &no_login {not: {pattern: '\.git\b.*/config'}}  # a remote's URL may hold a token
    "*": any
  read_file: {file_path: *read, "*": any}
  view_image: {path: *read, "*": any}
  Glob: {path: &folder {all_of: [*read], optional: true}, "*": any}
  glob: {dir_path: *folder, "*": any}
  list_directory: {dir_path: *folder, "*": any}
  # A search skips what .gitignore lists, so list your secrets there. A glob can override that.
  Grep:
    path: *folder
    glob: &glob
      pattern: &code '[\w/*.-]*\.\{?((py|[cm]?[jt]sx?|go|rs|java|kt|rb|php|cs|[ch]|cpp|md|html|css),?)+\}?'
      optional: true
      else: ask
    "*": any
  grep_search:
    dir_path: *folder
    include_pattern: *glob
    no_ignore: {one_of: [false], optional: true, else: ask}
    "*": any

  Write:
    file_path: &write
      all_of:
        - *read
        - &unprotected
          all_of:
            - not: {folder: OWN_PLACES, relative_to: .}
            - not:
                folder: [.git, .claude, .codex, .gemini, .mcp.json, ~/.claude/settings.json,
                         ~/.claude.json, ~/.codex/hooks.json, ~/.codex/config.toml,
                         ~/.gemini/settings.json]
                relative_to: .
        # An edit of an ignore file could let a search, or `git add .`, reach a secret.
        - else: ask
          all_of: [&no_ignore_file {folder: ., not: {pattern: '(?i)\.(git|rg|gemini)?ignore\b'}}]
    "*": any
  Edit: {file_path: *write, "*": any}
  NotebookEdit: {notebook_path: *write, "*": any}
  write_file: {file_path: *write, "*": any}
  replace: {file_path: *write, "*": any}
  apply_patch: {paths: {each: *write}, command: any}

  Bash:
    command: &command
      all_of:
        # A line that names a secret or a setting is denied, unless it only talks about it.
        - any_of:
            - &innocent
              all_of: [*no_secret, *not_sakshis]
              not:
                pattern: "(?i)\\.(claude|gemini)/settings|\\.codex/(hooks|config)|\\.git/hooks\
                  |(^|[^\\w-])sakshi +(approve|hook|config|key|forget|seal)|SAKSHI_\\w*KEY"
            - shell:
                commands:
                  echo: any
                  git commit: any
                  git check-ignore: any
                  git status: any
                  git add: {each: *no_secret}
                  grep: &looks_for {first: any, each: *innocent}
                  grep -n: *looks_for
                  rg: *looks_for
                  rg -n: *looks_for
                writes: {one_of: .gitignore}
        # These commands run unasked. `as_path` checks a flag's value too, as in --output=FILE.
        - else: ask
          shell:
            reads: *read
            writes: *write
            commands:
              cat: &reads {each: &file {as_path: {all_of: [*in_project, *not_sakshis, *no_login]}}}
              ls: *reads
              head: *reads
              tail: *reads
              wc: *reads
              cut: *reads
              nl: *reads
              stat: *reads
              which: *reads
              pwd: any
              echo: any
              "true": any
              sort: &filter {each: {pattern: '-[cnruh]+'}}
              uniq: *filter
              sed -n: {first: {pattern: '[0-9,$]+p'}, each: &no_flag {all_of: [*file], pattern: '[^-].*'}}
              # `grep -r` and `diff` read ignored files too, so they ask.
              grep: &grep
                any_of:
                  - &text_then_files {first: {pattern: '[^-].*'}, each: *no_flag}
                  - each:
                      all_of:  # a path, or a regular expression with no slash
                        - &word {any_of: [*file, {pattern: '[^/-]*[^\w./-][^/]*', all_of: [*no_secret]}]}
                      not: {pattern: '^-\w*[rRd]|^--(rec|der|dir)'}
              rg: &rg
                any_of:
                  - *text_then_files
                  - each: {all_of: [*word], not: {pattern: '^-\w*[u.L]|^--(pre|hid|unr|fol|no-ig|hos)'}}
                    any_of:  # it has no glob, or only globs for code
                      - each: {not: {pattern: '^-\w*g|^--i?glob'}}
                      - each: {any_of: [{pattern: *code}, {pattern: '[^*?\[{\\]*'}]}
              grep -n: *grep
              rg -n: *rg
              find: {each: {all_of: [*word], not: {pattern: '^-(exec|ok|delete|fprint|fls)'}}}
              mkdir: &writes {each: *write}
              mkdir -p: *writes
              touch: *writes
              cp: *writes
              mv: *writes
              rm: *writes
              rm -f: *writes
              git status: &git
                each:
                  any_of: [*word, {pattern: 'HEAD[\w~^]*:\w[\w./-]*'}]
                  not: {pattern: '^--(out|ext|no-i)'}
              git diff: *git
              git log: *git
              git show: *git
              git blame: *git
              git ls-files: *git
              git rev-parse: *git
              git check-ignore: any
              git add: {each: {any_of: [*no_flag, {one_of: [-A, -u, --all, --]}]}}
              git commit: {each: {pattern: '(?s)[^-].*|- .*|-[aqs]*m?|--(amend|no-edit|message=.*)'}}
              git branch: {each: {one_of: [-a, -r, -v, -vv, --list, --show-current]}}
              # Each of these runs the project's own code, and may write to any path that it is given.
              pytest: &runs
                each:
                  any_of:
                    - {one_of: [., ./..., --]}
                    - {all_of: [*file], as_path: {all_of: [*unprotected, *no_ignore_file]}}
                  not: {pattern: basetemp}  # pytest empties that folder
              python -m pytest: *runs
              python3 -m pytest: *runs
              uv run pytest: *runs
              ruff check: *runs
              ruff format: *runs
              mypy: *runs
              npm test: *runs
              npm run build: *runs
              npm run lint: *runs
              npm run test: *runs
              cargo build: *runs
              cargo check: *runs
              cargo test: *runs
              go build: *runs
              go test: *runs
              go vet: *runs
              make test: *runs
              make lint: *runs
    "*": any
  run_shell_command: {command: *command, "*": any}

  WebFetch: {url: {host_from: user, else: ask}, "*": any}
  web_fetch: {"*": {links_from: user, else: ask}}

approvals:
  client: true  # Claude Code asks you itself
  keys:
    me: APPROVER_KEY  # on Codex and Gemini CLI, answer with `sakshi approve`
  timeout: 7d
