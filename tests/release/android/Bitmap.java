package android.graphics;

public class Bitmap {
    public enum Config { ARGB_8888, HARDWARE }

    private final int[][] rows;
    private final Config config;

    public Bitmap(int[][] rows, Config config) { this.rows = rows; this.config = config; }
    public int getWidth() { return rows[0].length; }
    public int getHeight() { return rows.length; }
    public Config getConfig() { return config; }
    public Bitmap copy(Config config, boolean isMutable) { return new Bitmap(rows, config); }
    public void getPixels(int[] pixels, int offset, int stride, int x, int y, int width, int height) {
        if (config == Config.HARDWARE) throw new IllegalStateException();
        for (int row = 0; row < height; row++) System.arraycopy(rows[y + row], x, pixels, offset + row * stride, width);
    }
}
