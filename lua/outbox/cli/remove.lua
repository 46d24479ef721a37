--- Removing a subscription: `unsubscribe`, and `webhook remove`.
local arguments = require("outbox.cli.arguments")
local display = require("outbox.display")
local exit = require("outbox.cli.exit")
local terminal = require("outbox.cli.terminal")

---@param box outbox.Box
---@param name string
---@param kind "subscription"|"webhook"
---@return outbox.SubscriptionStats?
local function find(box, name, kind)
  for _, entry in ipairs(exit.unless(box:stats()).subscriptions) do
    if entry.name == name and (kind == "subscription" or entry.kind == kind) then
      return entry
    end
  end
end

---@param args table
---@param kind "subscription"|"webhook"
local function remove(args, kind)
  local box <close> = arguments.open(args)
  local entry = find(box, args.name, kind)
  if not entry then
    return exit.with(exit.NOT_FOUND, "there is no %s %s", kind, args.name)
  end
  local count = args.dry_run and entry.pending + entry.failed
    or exit.unless(box:unsubscribe(args.name))
  local sentence = args.dry_run and "Would remove %s, and discard %s."
    or "Removed %s, and discarded %s."
  terminal.outcome(
    args,
    { count = count, dry_run = args.dry_run or false },
    sentence:format(args.name, display.counted(count, "delivery"))
  )
end

---@param parent table
---@param name "unsubscribe"|"remove"
return function(parent, name)
  local kind = name == "remove" and "webhook" or "subscription"
  local words = name == "remove" and "webhook remove" or name
  local command = arguments.command(parent, {
    name = name,
    summary = ("Remove a %s, with its backlog and dead letters."):format(kind),
    examples = { ("outbox %s shop --dry-run"):format(words) },
    run = function(args)
      remove(args, kind)
    end,
  })
  command:argument("name", ("The %s."):format(kind))
  command:flag("--dry-run", "Only count.")
end
