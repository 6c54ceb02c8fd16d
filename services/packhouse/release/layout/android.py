"""An Android library module whose assets are the models. It is in Java, so that it needs no Kotlin plugin."""

import json
from collections.abc import Sequence
from string import Template

from packhouse.release.layout.entries import NOTICE, Entry, Tree, lowest_level, words_of

_ASSETS = "packhouse"
_COMPILE_SDK = 34

_BUILD = Template("""\
// $notice
plugins {
    id("com.android.library")
}

android {
    namespace = "$namespace"
    compileSdk = $compile_sdk

    defaultConfig {
        minSdk = $min_sdk
    }
}
""")

_SOURCE = Template("""\
// $notice
package $namespace;

import android.content.Context;
import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;

public enum BundledModel {
$constants;

    public final String modelName;
    public final String version;
    public final String format;
    public final String sha256;
    /** Among the assets: it holds the package and the files that travel with it, such as a tokenizer's. */
    public final String folder;
    public final String fileName;

    BundledModel(
            String modelName, String version, String format, String sha256, String folder, String fileName) {
        this.modelName = modelName;
        this.version = version;
        this.format = format;
        this.sha256 = sha256;
        this.folder = folder;
        this.fileName = fileName;
    }

    /** The runtimes load by path, so the first call copies the asset: make it off the main thread. */
    public synchronized File file(Context context) throws IOException {
        File directory = new File(context.getNoBackupFilesDir(), folder);
        File file = new File(directory, sha256);
        if (file.exists()) {
            return file;
        }
        directory.mkdirs();
        File[] earlier = directory.listFiles();
        for (File each : earlier == null ? new File[0] : earlier) {
            each.delete();
        }
        File partial = File.createTempFile("partial", null, directory);
        try (InputStream in = context.getAssets().open(folder + "/" + fileName);
                FileOutputStream out = new FileOutputStream(partial)) {
            byte[] buffer = new byte[1 << 16];
            for (int count = in.read(buffer); count >= 0; count = in.read(buffer)) {
                out.write(buffer, 0, count);
            }
            out.getFD().sync();
        }
        if (!partial.renameTo(file)) {
            throw new IOException("can't write " + file);
        }
        return file;
    }
}
""")


def _constant(entry: Entry) -> str:
    model, package = entry.model, entry.package
    values = (
        model.name,
        model.version,
        package.format,
        package.sha256,
        f"{_ASSETS}/{entry.folder}",
        package.file_name,
    )
    # Java reads JSON's escapes alike, and JSON never writes a quote, a backslash or a line end by its number.
    return f"    {entry.folder.upper()}({', '.join(map(json.dumps, values))})"


def files(app: str, min_os: str | None, entries: Sequence[Entry]) -> Tree:
    namespace = f"packhouse.{''.join(words_of(app, 'app'))}_models"
    min_sdk = lowest_level("android", min_os, entries)
    tree: Tree = {
        "build.gradle.kts": _BUILD.substitute(
            notice=NOTICE, namespace=namespace, min_sdk=min_sdk, compile_sdk=max(min_sdk, _COMPILE_SDK)
        ),
        "src/main/AndroidManifest.xml": '<?xml version="1.0" encoding="utf-8"?>\n<manifest />\n',
        f"src/main/java/{namespace.replace('.', '/')}/BundledModel.java": _SOURCE.substitute(
            notice=NOTICE, namespace=namespace, constants=",\n".join(map(_constant, entries))
        ),
    }
    for entry in entries:
        tree |= entry.files(f"src/main/assets/{_ASSETS}")
    return tree
