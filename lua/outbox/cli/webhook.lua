--- `webhook add`, `list`, `remove`, `test` and `rotate`.
local arguments = require("outbox.cli.arguments")
local display = require("outbox.display")
local exit = require("outbox.cli.exit")
local outbox = require("outbox")
local terminal = require("outbox.cli.terminal")

--- A file keeps the secret out of the process list and the shell's history.
---@param args table
---@return string?
local function given_secret(args)
  if not args.secret_file then
    return args.secret
  end
  local file <close> =
    exit.unless(io.open(args.secret_file == "-" and "/dev/stdin" or args.secret_file))
  return (exit.unless(file:read(4096)) or ""):gsub("^\u{FEFF}", ""):match("^%s*(.-)%s*$")
end

---@param lines string[]
---@return table<string, string>?
local function read_headers(lines)
  local headers = {}
  for _, line in ipairs(lines) do
    local name, value = line:match("^([^:]+):%s*(.*)$")
    if not name then
      exit.with(exit.USAGE, "--header must look like 'Name: value'")
    end
    headers[name] = value
  end
  return next(headers) and headers
end

--- "entry:*" is a pattern, and "entry:create=post.created" gives a type the name to send.
---@param words string[]
---@return table
local function read_events(words)
  local events = {}
  for _, word in ipairs(words[1] and words or { "*" }) do
    local event_type, name = word:match("^(.+)=(.+)$")
    events[event_type or #events + 1] = name or word
  end
  return events
end

--- A webhook with a `map` is never replaced from here: without it, what it redacts would be sent.
---@param box outbox.Box
---@param args table
---@return boolean
local function replaces_one(box, args)
  for _, webhook in ipairs(exit.unless(box:webhooks())) do
    if webhook.name == args.name and webhook.mapped then
      exit.with(exit.USAGE, "%s has a map, so only its program can change it", args.name)
    elseif webhook.name == args.name and not args.replace then
      exit.with(exit.USAGE, "%s exists already: add --replace to change it", args.name)
    elseif webhook.name == args.name then
      return true
    end
  end
  return false
end

---@param args table
---@param sentence string
---@param secret? string shown only if it was made just now
local function announce(args, sentence, secret)
  terminal.outcome(args, { name = args.name, secret = secret }, sentence:format(args.name))
  if secret and not args.json then
    terminal.line("Its secret: ", { secret, style = "bold" })
  end
end

local function add(args)
  local options = {
    url = args.url,
    events = read_events(args.event),
    secret = given_secret(args),
    tenant = args.tenant,
    headers = read_headers(args.header),
    format = args.format,
    retry = args.attempts and { attempts = args.attempts },
    timeout_ms = args.timeout,
    ordered = not args.unordered,
    from = args.from,
  }
  local box <close> = arguments.open(args, { create = true })
  local has_secret = replaces_one(box, args) or options.secret
  local secret = exit.unless(box:webhook(args.name, options))
  announce(args, "Saved the webhook %s.", not has_secret and secret or nil)
end

local function list(args)
  local box <close> = arguments.open(args)
  local webhooks, rows = exit.unless(box:webhooks()), {}
  if args.json then
    return terminal.json(outbox.array(webhooks))
  elseif not webhooks[1] then
    return terminal.line("There is no webhook.")
  end
  for index, webhook in ipairs(webhooks) do
    rows[index] = {
      webhook.name,
      webhook.url,
      table.concat(webhook.events, " "),
      webhook.tenant or "all",
      webhook.format,
      display.count(webhook.secrets),
      webhook.paused and terminal.badge("paused") or "",
    }
  end
  terminal.columns(rows, { "NAME", "URL", "EVENTS", "TENANT", "FORMAT", ">SECRETS", "" })
end

local function test(args)
  local box <close> = arguments.open(args)
  local result = exit.unless(box:test_webhook(args.name))
  local outcome = result.ok and ("HTTP %d"):format(result.status) or result.error
  local sentence = "%s after %s: %s"
  local verdict, span = result.ok and "Delivered" or "Failed", display.span(result.duration_ms)
  terminal.outcome(args, result, sentence:format(verdict, span, outcome))
  if not args.json and (result.reply or "") ~= "" then
    terminal.quote("| ", result.reply)
  end
  if result.blocked then
    terminal.tell("If that address is meant, give --allow-network here and to the worker.")
  end
  return not result.ok and exit.UNHEALTHY or nil
end

local function rotate(args)
  local box <close> = arguments.open(args)
  if args.finish then
    exit.unless(box:rotate_secret(args.name, { drop_old = true }))
    return announce(args, "%s now signs with its newest secret alone.")
  end
  local options = { secret = given_secret(args), keep_old = not args.now }
  local secret = exit.unless(box:rotate_secret(args.name, options))
  local sentence = args.now and "%s now signs with the new secret alone."
    or "%s now signs with old and new. Once its receiver has the new, run this with --finish."
  announce(args, sentence, not options.secret and secret or nil)
end

---@param parent table
---@param command outbox.cli.Command
---@return table
local function named_command(parent, command)
  local added = arguments.command(parent, command)
  added:argument("name", "The webhook's name.")
  return added
end

---@param command table
---@return table, table
local function secret_options(command)
  return command:option("--secret", "The signing secret. By default, one is made."):argname("TEXT"),
    command:option("--secret-file", "A file that holds it; - for standard input."):argname("FILE")
end

local function add_add(parent)
  local command = named_command(parent, {
    name = "add",
    summary = "Send events to a URL.",
    examples = { "outbox webhook add shop https://shop.example/hooks --event 'entry:*'" },
    run = add,
  })
  command:argument("url", "Where to send them.")
  command
    :option("--event", "A pattern, or TYPE=NAME to send it by another name. By default, all.")
    :argname("PATTERN")
    :count("*")
  command:mutex(secret_options(command))
  command:option("--tenant", "Only this tenant's events."):argname("TENANT")
  command:option("--header", "A header to send: 'Name: value'."):argname("LINE"):count("*")
  command:option("--format", "The body and signature."):choices({ "standard", "sveltycms" })
  command:option("--attempts", "How many to make.", nil, arguments.count):argname("N")
  command:option("--timeout", "For each attempt: 15s.", nil, arguments.duration):argname("TIME")
  command:option("--from", "`start` adds the retained history."):choices({ "pending", "start" })
  command:flag("--unordered", "Let an aggregate's events overtake each other.")
  command:flag("--replace", "Change the webhook of that name, and keep its backlog.")
end

local function add_rotate(parent)
  local command = named_command(parent, {
    name = "rotate",
    summary = "Change a webhook's secret.",
    details = "Requests carry both signatures until the rotation is finished.",
    examples = { "outbox webhook rotate shop", "outbox webhook rotate shop --finish" },
    run = rotate,
  })
  local finish = command:flag("--finish", "Make no new secret, and drop the old ones.")
  command:mutex(finish, secret_options(command))
  command:mutex(finish, command:flag("--now", "Drop the old ones at once, as after a leak."))
end

return function(parser)
  local parent = arguments.command(parser, {
    name = "webhook",
    summary = "Add, list, remove, test and rotate webhooks.",
    examples = { "outbox webhook add shop https://shop.example/hooks", "outbox webhook test shop" },
  })
  add_add(parent)
  arguments.command(parent, {
    name = "list",
    summary = "List webhooks, without their secrets.",
    examples = { "outbox webhook list --json" },
    run = list,
  })
  require("outbox.cli.remove")(parent, "remove")
  named_command(parent, {
    name = "test",
    summary = "Send one signed test event, and show the reply.",
    examples = { "outbox webhook test shop --allow-network 10.0.0.0/8" },
    run = test,
  })
  add_rotate(parent)
end
