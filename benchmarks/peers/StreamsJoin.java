import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.*;
import org.msgpack.core.*;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.LRUCache;
import org.rocksdb.Options;

/**
 * The join on Kafka Streams' Processor API: BROKERS GROUP OUTPUT STATE_FOLDER WINDOW_MS.
 *
 * A task takes its two topics in order of timestamp. Users and open pages are in cached RocksDB
 * stores, and a stream-time punctuator closes pages. Records are read field by field, and whatever
 * is only carried along stays as bytes. An empty record flushes the task.
 */
public class StreamsJoin implements Processor<String, byte[], String, byte[]> {
    static final int HISTORY = 5;
    static final long HISTORY_AGE = 3 * 86_400_000L;
    static long window;

    record Entry(long time, String request, int place, String ad, byte[] features) {}
    record Event(String request, long time, String ad, List<Entry> ads) {}
    record Timer(long time, String user, String request) {}
    record User(List<Entry> clicked, List<Entry> unclicked) {}
    record Page(long time, byte[] labels, byte[] past, byte[] data) {}

    final PriorityQueue<Timer> timers = new PriorityQueue<>(Comparator.comparingLong(Timer::time));
    final MessageBufferPacker packer = MessagePack.newDefaultBufferPacker();
    ProcessorContext<String, byte[]> context;
    KeyValueStore<String, byte[]> users, pages;

    public void init(ProcessorContext<String, byte[]> context) {
        this.context = context;
        users = context.getStateStore("users");
        pages = context.getStateStore("pages");
        try (var open = pages.all()) {
            while (open.hasNext()) {
                var pair = open.next();
                var ids = pair.key.split("\0");
                timers.add(new Timer(readPage(pair.value).time, ids[0], ids[1]));
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        context.schedule(Duration.ofSeconds(1), PunctuationType.STREAM_TIME, t -> close(t - window));
    }

    public void process(Record<String, byte[]> record) {
        if (record.value().length == 0) {
            close(Long.MAX_VALUE);
            return;
        }
        try {
            Event event = readEvent(record.value());
            String key = record.key() + "\0" + event.request;
            byte[] stored = pages.get(key);
            if (event.ad == null && stored == null) show(record.key(), key, event, record.value());
            if (event.ad != null && stored != null) click(record.key(), key, event, readPage(stored));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    void show(String userId, String key, Event event, byte[] data) throws IOException {
        User user = readUser(users.get(userId));
        for (var list : List.of(user.clicked, user.unclicked)) {
            var visible = new ArrayList<Entry>();
            for (var e : list) if (e.time < event.time && e.time >= event.time - HISTORY_AGE) visible.add(e);
            packer.packArrayHeader(visible.size());
            for (var e : visible) putBytes(packer.packArrayHeader(2).packString(e.ad), e.features);
        }
        writePage(key, new Page(event.time, new byte[event.ads.size()], packed(), data));
        timers.add(new Timer(event.time, userId, event.request));
        user.unclicked.addAll(0, event.ads);
        writeUser(userId, user);
    }

    void click(String userId, String key, Event click, Page page) throws IOException {
        for (var ad : readEvent(page.data).ads) {
            if (!ad.ad.equals(click.ad)) continue;
            if (page.labels[ad.place] == 1 || click.time - page.time > window) return;
            page.labels[ad.place] = 1;
            writePage(key, page);
            User user = readUser(users.get(userId));
            user.unclicked.removeIf(e -> e.place == ad.place && e.request.equals(ad.request));
            user.clicked.add(0, new Entry(click.time, ad.request, ad.place, ad.ad, ad.features));
            writeUser(userId, user);
            return;
        }
    }

    void close(long before) {
        try {
            while (!timers.isEmpty() && timers.peek().time < before) {
                Timer timer = timers.poll();
                Page page = readPage(pages.delete(timer.user + "\0" + timer.request));
                packer.packArrayHeader(5).packString(timer.request).packArrayHeader(page.labels.length);
                for (byte label : page.labels) packer.packInt(label);
                putBytes(packer.writePayload(page.past), page.data);
                context.forward(new Record<>(timer.user, packed(), timer.time));
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static Event readEvent(byte[] data) throws IOException {
        var in = MessagePack.newDefaultUnpacker(data);
        String request = null, clicked = null;
        long time = 0;
        var ads = new ArrayList<Entry>();
        for (int keys = in.unpackMapHeader(); keys > 0; keys--) {
            switch (in.unpackString()) {
                case "request_id" -> request = in.unpackString();
                case "time" -> time = in.unpackLong();
                case "ad_id" -> clicked = in.unpackString();
                case "ads" -> {
                    for (int place = 0, count = in.unpackArrayHeader(); place < count; place++) {
                        ads.add(readAd(in, data, time, request, place));
                    }
                }
                default -> in.skipValue();
            }
        }
        return new Event(request, time, clicked, ads);
    }

    static Entry readAd(MessageUnpacker in, byte[] data, long time, String request, int place)
            throws IOException {
        String id = null;
        byte[] features = {};
        for (int keys = in.unpackMapHeader(); keys > 0; keys--) {
            String key = in.unpackString();
            int start = (int) in.getTotalReadBytes();
            if (key.equals("ad_id")) id = in.unpackString();
            else in.skipValue();
            if (key.equals("features")) features = Arrays.copyOfRange(data, start, (int) in.getTotalReadBytes());
        }
        return new Entry(time, request, place, id, features);
    }

    static User readUser(byte[] data) throws IOException {
        var user = new User(new ArrayList<>(), new ArrayList<>());
        if (data == null) return user;
        var in = MessagePack.newDefaultUnpacker(data);
        for (var list : List.of(user.clicked, user.unclicked)) {
            for (int count = in.unpackArrayHeader(); count > 0; count--) {
                list.add(new Entry(in.unpackLong(), in.unpackString(), in.unpackInt(), in.unpackString(), getBytes(in)));
            }
        }
        return user;
    }

    void writeUser(String id, User user) throws IOException {
        for (var list : List.of(user.clicked, user.unclicked)) {
            var kept = list.subList(0, Math.min(HISTORY, list.size()));
            packer.packArrayHeader(kept.size());
            for (var e : kept) {
                putBytes(packer.packLong(e.time).packString(e.request).packInt(e.place).packString(e.ad), e.features);
            }
        }
        users.put(id, packed());
    }

    static Page readPage(byte[] data) throws IOException {
        var in = MessagePack.newDefaultUnpacker(data);
        return new Page(in.unpackLong(), getBytes(in), getBytes(in), getBytes(in));
    }

    void writePage(String key, Page page) throws IOException {
        packer.packLong(page.time);
        for (byte[] part : List.of(page.labels, page.past, page.data)) putBytes(packer, part);
        pages.put(key, packed());
    }

    static byte[] getBytes(MessageUnpacker in) throws IOException {
        return in.readPayload(in.unpackBinaryHeader());
    }

    static void putBytes(MessagePacker out, byte[] bytes) throws IOException {
        out.packBinaryHeader(bytes.length).writePayload(bytes);
    }

    byte[] packed() {
        byte[] bytes = packer.toByteArray();
        packer.clear();
        return bytes;
    }

    public static class Tuning implements RocksDBConfigSetter {
        static final LRUCache CACHE = new LRUCache(256L << 20);

        public void setConfig(String store, Options options, Map<String, Object> configs) {
            var table = (BlockBasedTableConfig) options.tableFormatConfig();
            options.setTableFormatConfig(table.setBlockCache(CACHE)).setWriteBufferSize(32L << 20);
        }

        public void close(String store, Options options) {}
    }

    public static void main(String[] arguments) {
        window = Long.parseLong(arguments[4]);
        var strings = Serdes.String();
        var bytes = Serdes.ByteArray();
        var topology = new Topology()
            .addSource("in", strings.deserializer(), bytes.deserializer(), "impressions", "clicks")
            .addProcessor("join", StreamsJoin::new, "in")
            .addSink("out", arguments[2], strings.serializer(), bytes.serializer(), "join");
        for (String name : List.of("users", "pages")) {
            var store = Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore(name), strings, bytes);
            topology.addStateStore(store.withCachingEnabled(), "join");
        }
        var settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("application.id", arguments[1]);
        settings.put("state.dir", arguments[3]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("commit.interval.ms", 5000);
        settings.put("statestore.cache.max.bytes", 512L << 20);
        settings.put("rocksdb.config.setter", Tuning.class);
        settings.put("producer.transaction.timeout.ms", 60_000);
        settings.put("producer.compression.type", "lz4");
        settings.put("producer.batch.size", 512 << 10);
        settings.put("producer.linger.ms", 100);
        new KafkaStreams(topology, settings).start();
    }
}
