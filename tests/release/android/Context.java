package android.content;

import java.io.*;

public class Context {
    public File getNoBackupFilesDir() { return new File("device"); }
    public File getCacheDir() { return new File("."); }
    public Context getAssets() { return this; }
    public InputStream open(String path) throws IOException { return new FileInputStream("src/main/assets/" + path); }
}
