---@meta
--- What the C module has for webhooks, for the type checker. It is not public.

---@class outbox.core
local core = {}

---@class outbox.core.Options
---@field allow_networks? string[]
---@field ca_file? string

--- Whether it is an address, or a range in CIDR notation.
---@param text string
---@return boolean
function core.is_network(text) end

---@return string?, string?
function core.working_directory() end

---@param host string
---@return string[]? addresses, string?, outbox.Code?
function core.resolve(host) end

--- Checks a webhook's definition. The URL that it returns may be shown.
---@param definition string JSON
---@return { url: string, host: string }?, string?, outbox.Code?
function core.read_endpoint(definition) end

---@return string?, string?, outbox.Code?
function core.new_secret() end

--- One signature, as it stands in its header.
---@param format outbox.WebhookFormat
---@param secret string
---@param id string
---@param timestamp string
---@param body string
---@return string?, string?, outbox.Code?
function core.sign(format, secret, id, timestamp, body) end

---@param a string
---@param b string
---@return boolean
function core.equal_in_constant_time(a, b) end

---@class outbox.core.Box
local Box = {}

--- What kind of address it is, if this box's guard blocks it.
---@param address string
---@return string?
function Box:refusal(address) end

---@param name string
---@param definition string JSON
---@param tenant string
---@return outbox.WebhookTest?, string?, outbox.Code?
function Box:send_test(name, definition, tenant) end
