--- Changing things: dead letters, history and subscriptions.
local arguments = require("outbox.cli.arguments")
local display = require("outbox.display")
local exit = require("outbox.cli.exit")
local terminal = require("outbox.cli.terminal")

--- How each job is spoken of.
local WORDS = {
  retry = { verb = "retry", done = "Retried", noun = "dead letter" },
  discard = { verb = "discard", done = "Discarded", noun = "dead letter" },
  replay = { verb = "replay", done = "Replayed", noun = "event" },
  cleanup = { verb = "delete", done = "Deleted", noun = "delivered event" },
}

--- Runs a job with progress, and says how much it did, even if it then failed.
---@param args table
---@param words table
---@param job fun(options: outbox.BulkOptions): integer?, string?, outbox.Code?
local function in_bulk(args, words, job)
  local lead, so_far = args.dry_run and "Would " .. words.verb or words.done, 0
  local function progress(count)
    so_far = count
    terminal.progress(count, words.noun, lead)
  end
  local count, message, code = job({ dry_run = args.dry_run, progress = progress })
  if not count and so_far > 0 then
    terminal.tell(("%s %s before the failure."):format(lead, display.counted(so_far, words.noun)))
  end
  count = exit.unless(count, message, code)
  local sentence = ("%s %s."):format(lead, display.counted(count, words.noun))
  terminal.outcome(args, { count = count, dry_run = args.dry_run or false }, sentence)
end

--- Every id is looked at before any is changed.
---@param box outbox.Box
---@param job "retry"|"discard"
---@param ids string[]
---@param which outbox.Filter
---@param options outbox.BulkOptions
---@return integer
local function mend_each(box, job, ids, which, options)
  for _, id in ipairs(ids) do
    which.id = id
    if exit.unless(box[job](box, which, { dry_run = true })) == 0 then
      exit.with(exit.NOT_FOUND, "%s is not a dead letter, so nothing was changed", id)
    end
  end
  local total = 0
  for _, id in ipairs(ids) do
    which.id = id
    total = total + exit.unless(box[job](box, which, { dry_run = options.dry_run }))
  end
  return total
end

---@param job "retry"|"discard"
---@return fun(args: table)
local function mend(job)
  return function(args)
    local which = arguments.filter(args)
    if not (args.id[1] or next(which) or args.all) then
      exit.with(exit.USAGE, "say which dead letters to %s: give ids, a filter, or --all", job)
    end
    local box <close> = arguments.open(args)
    in_bulk(args, WORDS[job], function(options)
      if args.id[1] then
        return mend_each(box, job, args.id, which, options)
      end
      return box[job](box, which, options)
    end)
  end
end

local function replay(args)
  local box <close> = arguments.open(args)
  local which = arguments.filter(args)
  which.id = args.id
  in_bulk(args, WORDS.replay, function(options)
    return box:replay(args.name, which, options)
  end)
end

local function cleanup(args)
  local box <close> = arguments.open(args)
  in_bulk(args, WORDS.cleanup, function(options)
    return box:cleanup(args.older_than, options)
  end)
end

---@param verb "pause"|"resume"
---@param done string
---@return fun(args: table)
local function switch(verb, done)
  return function(args)
    local box <close> = arguments.open(args)
    exit.unless(box[verb](box, args.name))
    local outcome = { subscription = args.name, paused = verb == "pause" }
    terminal.outcome(args, outcome, ("%s %s."):format(done, args.name))
  end
end

local function forget_host(args)
  local box <close> = arguments.open(args)
  for _, host in ipairs(exit.unless(box:hosts())) do
    if host.path == args.path then
      exit.unless(box:forget_host(args.path))
      return terminal.outcome(args, { path = args.path }, ("Forgot %s."):format(args.path))
    end
  end
  exit.with(exit.NOT_FOUND, "no host's database at %s feeds this store", args.path)
end

---@param parser table
---@param command outbox.cli.Command
---@return table
local function bulk_command(parser, command)
  local added = arguments.command(parser, command)
  added:flag("--dry-run", "Only count.")
  return added
end

local function add_dead_letter_command(parser, command)
  local added = arguments.add_filters(bulk_command(parser, command))
  added:argument("id", "Events' ids."):args("*")
  added:flag("--all", "Every dead letter.")
end

local function add_bulk_commands(parser)
  add_dead_letter_command(parser, {
    name = "retry",
    summary = "Give dead letters a fresh set of attempts.",
    examples = { "outbox retry --subscription shop --since 2h", "outbox retry --all --dry-run" },
    run = mend("retry"),
  })
  add_dead_letter_command(parser, {
    name = "discard",
    summary = "Give dead letters up for good.",
    examples = { "outbox discard --subscription shop --before 30d --dry-run" },
    run = mend("discard"),
  })
  local command = bulk_command(parser, {
    name = "replay",
    summary = "Send retained events to a subscription again.",
    examples = { "outbox replay search-index --since 2027-01-31 --type 'entry:*' --dry-run" },
    run = replay,
  })
  command:argument("name", "The subscription.")
  arguments.add_filters(command, "subscription"):option("--id", "Only this event."):argname("ID")
  bulk_command(parser, {
      name = "cleanup",
      summary = "Delete events that were delivered long ago.",
      details = "Pending and failed events always stay.",
      examples = { "outbox cleanup --older-than 7d", "outbox cleanup --older-than 2027-01-31" },
      run = cleanup,
    })
    :option("--older-than", "An age like 7d, or a date.", nil, arguments.instant)
    :argname("TIME")
    :count(1)
end

return function(parser)
  add_bulk_commands(parser)
  for _, command in ipairs({
    {
      name = "pause",
      summary = "Hold a subscription's deliveries. Its events go on collecting.",
      examples = { "outbox pause shop" },
      run = switch("pause", "Paused"),
    },
    {
      name = "resume",
      summary = "Let a paused subscription go on.",
      examples = { "outbox resume shop" },
      run = switch("resume", "Resumed"),
    },
  }) do
    arguments.command(parser, command):argument("name", "The subscription.")
  end
  require("outbox.cli.remove")(parser, "unsubscribe")
  arguments
    .command(parser, {
      name = "forget-host",
      summary = "Stop reading a host's SQLite file that is gone for good.",
      examples = { "outbox forget-host /srv/old-site/cms.db" },
      run = forget_host,
    })
    :argument("path", "As `doctor` names it.")
end
