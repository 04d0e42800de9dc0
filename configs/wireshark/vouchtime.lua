-- Shows vouchtime's TLVs below Wireshark's own PTP tree. It checks no signature: `vouchtime audit` does.
--
--   tshark -X lua_script:vouchtime.lua -r capture.pcap -V
--
-- To keep it, copy it to ~/.local/lib/wireshark/plugins/. The layouts are those of docs/protocol.md.

local vouchtime = Proto("vouchtime", "vouchtime signed time")

local TLV_TYPE, MAGIC, VERSION = 0x2016, 0x7674, 1
local SECOND_NETWORK_PORT = 31588
local HEADER, PREAMBLE = 34, 8
local INLINE_BLS = 1
-- The length of the fixed fields after the header, by messageType.
local BODY = { [0] = 10, [1] = 10, [2] = 20, [3] = 20, [8] = 10, [9] = 20, [10] = 20, [11] = 30, [12] = 10, [13] = 14 }

-- Each type of value: its length, how its field is made, and how its value is added.
local function plain(length, make)
    return { length = length, make = make, add = function(tree, field, bytes) tree:add(field, bytes) end }
end

local function text(length, show)
    return { length = length, make = ProtoField.string, add = function(tree, field, bytes) tree:add(field, bytes, show(bytes)) end }
end

local function hex(length)
    return plain(length, ProtoField.bytes)
end

local U8, U16 = plain(1, ProtoField.uint8), plain(2, ProtoField.uint16)
local U32, U64 = plain(4, ProtoField.uint32), plain(8, ProtoField.uint64)

local PORT = text(10, function(bytes)
    return ("%06x.%04x.%06x-%d"):format(bytes(0, 3):uint(), bytes(3, 2):uint(), bytes(5, 3):uint(), bytes(8, 2):uint())
end)

local TIME = text(10, function(bytes)
    return ("%s.%09d"):format(tostring(bytes(0, 6):uint64()), bytes(6, 4):uint())
end)

-- In units of 2^-16 ns. The largest value stands for none.
local CORRECTION = {
    length = 8,
    make = ProtoField.double,
    add = function(tree, field, bytes)
        local item = tree:add(field, bytes, bytes:int64():tonumber() / 65536)
        item:append_text(bytes:int64() == Int64.max() and " (none)" or " ns")
    end,
}

local TYPES = {
    session = hex(8), session_key = hex(32), timescale = hex(8), epoch = hex(8), cookie = hex(16),
    nonce = hex(16), request_nonce = hex(16), response_nonce = hex(16), signature = hex(64), aggregate = hex(48), ntp_header = hex(48),
    mode = U8, hops = U8, generation = U16, sequence = U16, is_insertion = U16, log_interval = plain(2, ProtoField.int16), error_ns = U32,
    roster_version = U64, counter = U64, sync_counter = U64, announce_counter = U64,
    source_error_ns = U64, sync_sent_ns = U64, upstream_epoch = hex(8),
    egress = PORT, source = PORT, upstream = PORT, sought = PORT, group = hex(16),
    run = hex(4), grant_nonce = hex(12), sealed = hex(54), sealed_length = U16,
    sync_sent = TIME, origin_time = TIME, received = TIME, sent = TIME, earliest = TIME, latest = TIME,
    correction = CORRECTION, residence = CORRECTION, link_delay = CORRECTION, unvouched = CORRECTION,
    bound = CORRECTION, residence_error = CORRECTION,
}

local RECORDS = {
    { "session", "generation session_key timescale roster_version signature" },
    { "announce", "session counter source_error_ns signature" },
    { "sync", "session counter nonce signature" },
    { "chain", "mode hops generation session counter correction" },
    { "seal", "egress generation correction sync_sent error_ns epoch signature" },
    { "challenge", "nonce" },
    { "peer delay", "generation request_nonce response_nonce received sent error_ns epoch signature" },
    { "probe request", "session nonce" },
    { "probe reply", "session nonce received sent sync_counter announce_counter signature" },
    { "witness", "generation source sequence origin_time correction sync_sent error_ns epoch session counter log_interval"
        .. " upstream upstream_epoch earliest latest link_delay residence residence_error signature" },
    { "registration", "generation cookie source sequence signature" },
    { "cookie", "cookie" },
    { "broadcast", "ntp_header" },
    { "leap notice", "is_insertion" },
    { "sought", "sought" },
    { "group", "group" },
    { "hello", "generation run" },
    { "grant", "generation run grant_nonce sealed" },
    { "letter", "generation run grant_nonce sealed_length" },
    { "source error", "source_error_ns" },
}
local HOP = "egress generation residence link_delay unvouched bound"
local KEPT_SEAL = "sync_sent_ns error_ns epoch signature"

local kinds = {}
for kind, record in ipairs(RECORDS) do
    kinds[kind] = record[1]
end
local fields = {
    version = ProtoField.uint8("vouchtime.version", "version"),
    kind = ProtoField.uint8("vouchtime.kind", "kind", base.DEC, kinds),
    site = ProtoField.bytes("vouchtime.site", "site"),
}
for name, value in pairs(TYPES) do
    fields[name] = value.make("vouchtime." .. name, (name:gsub("_", " ")))
end
vouchtime.fields = fields

local malformed = ProtoExpert.new("vouchtime.malformed", "The record is ill-formed", expert.group.MALFORMED, expert.severity.ERROR)
local unknown = ProtoExpert.new("vouchtime.unknown", "Unknown version or kind of record", expert.group.UNDECODED, expert.severity.WARN)
vouchtime.experts = { malformed, unknown }

-- Adds the fields of a layout, in a subtree if it has a title. Returns where they end, or nil if
-- they do not fit.
local function add_layout(tree, bytes, at, layout, title)
    local length = 0
    for name in layout:gmatch("%S+") do
        length = length + TYPES[name].length
    end
    if not at or at + length > bytes:len() then
        return nil
    end
    tree = title and tree:add(bytes(at, length), title) or tree
    for name in layout:gmatch("%S+") do
        TYPES[name].add(tree, fields[name], bytes(at, TYPES[name].length))
        at = at + TYPES[name].length
    end
    return at
end

local function add_hops(tree, bytes, at)
    local mode, hops = bytes(PREAMBLE, 1):uint(), bytes(PREAMBLE + 1, 1):uint()
    for hop = 1, hops do
        at = add_layout(tree, bytes, at, HOP, "hop " .. hop)
    end
    if mode == INLINE_BLS then
        return add_layout(tree, bytes, at, "aggregate")
    end
    for hop = 1, hops do
        at = add_layout(tree, bytes, at, KEPT_SEAL, "seal before hop " .. hop)
    end
    return at
end

local function add_record(root, bytes)
    local record = bytes(2, 1):uint() == VERSION and RECORDS[bytes(3, 1):uint()]
    local tree = root:add(vouchtime, bytes, "vouchtime " .. (record and record[1] or "record"))
    tree:add(fields.version, bytes(2, 1))
    tree:add(fields.kind, bytes(3, 1))
    tree:add(fields.site, bytes(4, 4))
    if not record then
        return tree:add_proto_expert_info(unknown)
    end
    local at = add_layout(tree, bytes, PREAMBLE, record[2])
    if at and record[1] == "chain" then
        at = add_hops(tree, bytes, at)
    elseif at and record[1] == "letter" then
        at = at + bytes(at - 2, 2):uint()
    end
    if at ~= bytes:len() then
        tree:add_proto_expert_info(malformed)
    end
end

local message_type = Field.new("ptp.v2.messagetype")

function vouchtime.dissector(frame, _, root)
    local found = message_type()
    if not found or not BODY[found.value] or found.offset + HEADER > frame:len() then
        return
    end
    local start = found.offset
    local at, last = start + HEADER + BODY[found.value], math.min(start + frame(start + 2, 2):uint(), frame:len())
    while at + 4 + PREAMBLE <= last do
        local length = frame(at + 2, 2):uint()
        if frame(at, 2):uint() == TLV_TYPE and frame(at + 4, 2):uint() == MAGIC and length >= PREAMBLE then
            add_record(root, frame(at + 4, math.min(length, last - at - 4)))
        end
        at = at + 4 + length
    end
end

register_postdissector(vouchtime)
DissectorTable.get("udp.port"):add(SECOND_NETWORK_PORT, Dissector.get("ptp"))
